{{- if include "rackfit.isOpen" . }}
# Headless: it names each server. One address for all would send calls to standbys, which refuse them.
apiVersion: v1
kind: Service
metadata:
  name: rackfit
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: rackfit}
spec:
  clusterIP: None
  # A server may lead before the kubelet has seen that it is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: rackfit, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 7280, targetPort: http}
    {{- if or .Values.tls.secret .Values.postgres.secret }}
    - {name: grpc, port: 7272, targetPort: grpc}
    {{- end }}
{{- end }}
