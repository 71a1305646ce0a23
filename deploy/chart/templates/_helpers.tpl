{{/*
Objects have fixed names, not the release's. Two installations would fight over one cluster's pods, and this way Helm
refuses the second.
*/}}

{{/* Not empty if the HTTP port is open to the cluster. */}}
{{- define "rackfit.isOpen" -}}
{{- if or .Values.tls.secret .Values.insecure }}true{{ end -}}
{{- end }}

{{/* In the standby form. It is given the values of the server or of the controller. */}}
{{- define "rackfit.replicas" -}}
{{- .replicas | default 2 -}}
{{- end }}

{{/* Empty if there is to be no admission policy. */}}
{{- define "rackfit.policyVersion" -}}
{{- if not .Values.admissionPolicy -}}
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" -}}v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" -}}v1beta1
{{- end -}}
{{- end }}

{{- define "rackfit.settings" -}}
{{- $settings := deepCopy (.Values.settings | default dict) -}}
{{- $_ := set $settings "spares" ($settings.spares | default (dict "policy" "per-rack" "per_rack" 2)) -}}
{{- toYaml $settings -}}
{{- end }}

{{/* What the controllers call. */}}
{{- define "rackfit.addresses" -}}
{{- $addresses := list "localhost:7272" -}}
{{- if .Values.postgres.secret -}}
{{- $addresses = list -}}
{{- range until (include "rackfit.replicas" .Values.server | int) -}}
{{- $addresses = append $addresses (printf "rackfit-server-%d.rackfit.%s.svc:7272" . $.Release.Namespace) -}}
{{- end -}}
{{- end -}}
{{ if .Values.tls.secret }}grpcs{{ else }}grpc{{ end }}://{{ join "," $addresses }}
{{- end }}
