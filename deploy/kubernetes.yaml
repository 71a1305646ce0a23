# The server and the controller in one pod. They talk over loopback, so no port is open to the cluster.
# Build the image from the Dockerfile, and put its name in place of rackfit:latest.
# The Helm chart beside this file has more: see docs/kubernetes-install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: rackfit
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: rackfit, namespace: rackfit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rackfit}
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses]
    verbs: [list, watch]
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # To learn which pods a gang is to have.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [statefulsets, replicasets], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [list, watch]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list, watch]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [list, watch]}
  # To pin a pod and lift its gate.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # To mark an evicted pod as failed when its node is dead, so that its Job replaces it.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rackfit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rackfit}
subjects:
  - {kind: ServiceAccount, name: rackfit, namespace: rackfit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rackfit, namespace: rackfit}
rules:
  # The right to create can't be held to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rackfit], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rackfit, namespace: rackfit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rackfit}
subjects:
  - {kind: ServiceAccount, name: rackfit, namespace: rackfit}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: rackfit-state, namespace: rackfit}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rackfit, namespace: rackfit}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: rackfit}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rackfit, rackfit/managed: "false"}
    spec:
      serviceAccountName: rackfit
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: rackfit:latest
          args: [serve, --state, /var/lib/rackfit/state, --spares, "per-rack:2"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/rackfit}
        - name: controller
          image: rackfit:latest
          args: [kube, --lease, rackfit/rackfit]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext: *confined
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: rackfit-state}
