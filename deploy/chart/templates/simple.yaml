{{- if not .Values.postgres.secret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rackfit-state
  namespace: {{ quote .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.volume.size }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rackfit, namespace: {{ quote .Release.Namespace }}}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: rackfit}
  template:
    metadata:
      {{- include "rackfit.podMetadata" (dict "root" . "component" "server") | nindent 6 }}
    spec:
      serviceAccountName: rackfit
      {{- include "rackfit.podSpec" . | nindent 6 }}
      containers:
        {{- include "rackfit.server" . | nindent 8 }}
        {{- include "rackfit.controller" . | nindent 8 }}
      volumes:
        {{- include "rackfit.serverVolumes" . | nindent 8 }}
        {{- if .Values.tls.secret }}
        {{- include "rackfit.controllerVolumes" . | nindent 8 }}
        {{- end }}
{{- end }}
