{{- /* Values that contradict one another. values.schema.json checks each by itself. */ -}}
{{- $isOpen := include "rackfit.isOpen" . }}
{{- if ne (empty .Values.tls.secret) (empty .Values.access.secret) }}
{{- fail "tls.secret and access.secret go together: name both" }}
{{- end }}
{{- if and .Values.insecure .Values.tls.secret }}
{{- fail "insecure is for doing without tls.secret and access.secret: choose one way" }}
{{- end }}
{{- if and .Values.postgres.secret (not $isOpen) }}
{{- fail "with postgres.secret, the servers listen on the pod network: name tls.secret and access.secret, or set insecure=true if every pod is to be trusted" }}
{{- end }}
{{- if and .Values.metrics.serviceMonitor (not $isOpen) }}
{{- fail "metrics.serviceMonitor needs an open port: name tls.secret and access.secret, or set insecure=true to let every pod read the metrics and the dashboard" }}
{{- end }}
{{- if and .Values.metrics.alerts (not .Values.metrics.serviceMonitor) }}
{{- fail "metrics.alerts go by the labels that the monitor gives: set metrics.serviceMonitor=true too" }}
{{- end }}
{{- range $name := list "server" "controller" }}
{{- if and (not $.Values.postgres.secret) (gt (int (get $.Values $name).replicas) 1) }}
{{- fail (printf "%s.replicas: the simple form is one pod. For more, name postgres.secret" $name) }}
{{- end }}
{{- end }}
{{- range $key := list "nodes" "jobs" }}
{{- if hasKey ($.Values.settings | default dict) $key }}
{{- fail (printf "settings.%s: the controller reads those from Kubernetes, so leave them out" $key) }}
{{- end }}
{{- end }}
{{- if and (eq (toString .Values.admissionPolicy) "true") (not (include "rackfit.policyVersion" .)) }}
{{- fail "admissionPolicy: the cluster has no MutatingAdmissionPolicy, which takes Kubernetes 1.36, or 1.34 with its feature gate. To helm template, give --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
