{{- with include "rackfit.policyVersion" . }}
{{ $.Files.Get "admission-policy.yaml" | replace "k8s.io/v1\n" (printf "k8s.io/%s\n" .) }}
{{- end }}
