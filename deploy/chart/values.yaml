# docs/kubernetes-install.md is the guide to these.

# Built from the Dockerfile, and pushed to where your nodes can pull it.
image: rackfit:latest
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The server's CLUSTER file without its nodes and jobs: slice, spares, tenants, planning and the rest of docs/formats.md.
# If `spares` is left out, it is {policy: per-rack, per_rack: 2}.
settings: {}

# The simple form: one pod, with its state on this volume.
volume:
  size: 2Gi
  storageClass: ""  # the cluster's default

# The standby form: several servers and controllers, with their state in PostgreSQL. Naming the Secret chooses it.
postgres:
  secret: ""
  key: uri  # holds postgresql://USER:PASSWORD@HOST/DATABASE

# With both of these, the servers' ports are open to the cluster.
tls:
  secret: ""  # holds tls.crt, tls.key and ca.crt
access:
  secret: ""  # holds access.yaml and its token files, among them controller.token and, for the monitor, prometheus.token

# Opens ports without TLS or users. In the simple form, any pod can then read the dashboard and the metrics.
# In the standby form, any pod can also do all that an operator can.
insecure: false

server:
  replicas: null  # 1 in the simple form; 2 by default in the standby form
  args: []  # more flags for `rackfit serve`
  resources:
    requests: {cpu: "1", memory: 1Gi}

controller:
  replicas: null  # as for the server
  args: []  # more flags for `rackfit kube`
  resources:
    requests: {cpu: 500m, memory: 512Mi}

# Gates the pods of namespaces labelled rackfit/managed=true. auto: if the cluster has the API. true: fail without it.
admissionPolicy: auto

# For the Prometheus operator.
metrics:
  serviceMonitor: false
  alerts: false
  labels: {}  # on both, for your Prometheus's selectors

# For all of the pods.
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
