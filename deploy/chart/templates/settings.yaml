apiVersion: v1
kind: ConfigMap
metadata: {name: rackfit, namespace: {{ quote .Release.Namespace }}}
data:
  cluster.yaml: |
    {{- include "rackfit.settings" . | nindent 4 }}
