{{- if .Values.metrics.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: rackfit
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.metrics.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rackfit}
  endpoints:
    - port: http
      path: /metrics
      {{- if .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: rackfit.{{ .Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote .Values.tls.secret }}, key: ca.crt}
      authorization:
        credentials: {name: {{ quote .Values.access.secret }}, key: prometheus.token}
      {{- end }}
{{- end }}
{{- if .Values.metrics.alerts }}
{{- $ours := printf "job=\"rackfit\", namespace=%q" .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rackfit
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.metrics.labels }}
spec:
  groups:
    - name: rackfit
      rules:
        - alert: RackfitHasNoLeader
          expr: (sum(rackfit_leader{ {{- $ours -}} }) or vector(0)) != 1
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "No rackfit server takes changes, so gangs are neither placed nor repaired."}
        - alert: RackfitHasNoController
          expr: sum(rackfit_watchers{ {{- $ours -}} }) == 0
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "Nothing watches the rackfit server, as a controller at work would. Gated pods wait."}
        {{- if .Values.postgres.secret }}
        - alert: RackfitServerIsDown
          expr: count(rackfit_leader{ {{- $ours -}} }) < {{ include "rackfit.replicas" .Values.server }}
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "One of rackfit's servers does not answer."}
        {{- end }}
        - alert: RackfitGangIsDegraded
          expr: sum(rackfit_jobs{ {{- $ours }}, status="degraded"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "A gang has lost nodes, and none are there to replace them."}
{{- end }}
