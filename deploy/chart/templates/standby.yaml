{{- if .Values.postgres.secret }}
# A StatefulSet only for its pods' names: a client must know each server's address, to find the leader.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rackfit-server, namespace: {{ quote .Release.Namespace }}}
spec:
  replicas: {{ include "rackfit.replicas" .Values.server }}
  serviceName: rackfit
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: rackfit, app.kubernetes.io/component: server}
  template:
    metadata:
      {{- include "rackfit.podMetadata" (dict "root" . "component" "server") | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "rackfit.podSpec" . | nindent 6 }}
      {{- include "rackfit.oneOnEachNode" "server" | nindent 6 }}
      containers:
        {{- include "rackfit.server" . | nindent 8 }}
      volumes:
        {{- include "rackfit.serverVolumes" . | nindent 8 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rackfit-controller, namespace: {{ quote .Release.Namespace }}}
spec:
  replicas: {{ include "rackfit.replicas" .Values.controller }}
  # A controller has no port to probe. One that is started wrongly exits, and this keeps an update from going on.
  minReadySeconds: 15
  # There may be no node for one more.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: rackfit, app.kubernetes.io/component: controller}
  template:
    metadata:
      {{- include "rackfit.podMetadata" (dict "root" . "component" "controller") | nindent 6 }}
    spec:
      serviceAccountName: rackfit
      {{- include "rackfit.podSpec" . | nindent 6 }}
      {{- include "rackfit.oneOnEachNode" "controller" | nindent 6 }}
      containers:
        {{- include "rackfit.controller" . | nindent 8 }}
      {{- if .Values.tls.secret }}
      volumes:
        {{- include "rackfit.controllerVolumes" . | nindent 8 }}
      {{- end }}
{{- range list "server" "controller" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: rackfit-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: rackfit, app.kubernetes.io/component: {{ . }}}
{{- end }}
{{- end }}
