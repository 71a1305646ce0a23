{{/* The parts of pods. The simple form has both containers in one pod, and the standby form has them apart. */}}

{{/* It is given the root and a component. A pod that has a server is a "server". */}}
{{- define "rackfit.podMetadata" -}}
labels:
  app.kubernetes.io/name: rackfit
  app.kubernetes.io/component: {{ .component }}
  # Gated, it would wait for itself.
  rackfit/managed: "false"
annotations:
  {{- if eq .component "server" }}
  # A change of settings restarts the servers.
  checksum/settings: {{ include "rackfit.settings" .root | sha256sum | quote }}
  {{- end }}
  kubectl.kubernetes.io/default-container: {{ .component }}
  {{- with .root.Values.podAnnotations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "rackfit.podSpec" -}}
# Or a Service's name could become a RACKFIT_ variable, which is a setting.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* It is given a component. */}}
{{- define "rackfit.oneOnEachNode" -}}
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {app.kubernetes.io/name: rackfit, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{- define "rackfit.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "rackfit.server" -}}
{{- $isOpen := include "rackfit.isOpen" . -}}
{{- $isGrpcOpen := or .Values.tls.secret .Values.postgres.secret -}}
- name: server
  {{- include "rackfit.container" . | nindent 2 }}
  resources: {{ toJson .Values.server.resources }}
  args:
    - serve
    - /etc/rackfit/settings/cluster.yaml
    - --listen={{ if $isGrpcOpen }}0.0.0.0{{ else }}127.0.0.1{{ end }}:7272
    - --http={{ if $isOpen }}0.0.0.0{{ else }}127.0.0.1{{ end }}:7280
    {{- if not .Values.postgres.secret }}
    - --state=/var/lib/rackfit/state
    {{- end }}
    {{- if .Values.tls.secret }}
    - --tls-cert=/etc/rackfit/tls/tls.crt
    - --tls-key=/etc/rackfit/tls/tls.key
    - --access=/etc/rackfit/access/access.yaml
    {{- else if .Values.insecure }}
    - --insecure
    {{- end }}
    {{- range .Values.server.args }}
    - {{ quote . }}
    {{- end }}
  {{- if .Values.postgres.secret }}
  env:
    - name: RACKFIT_STATE
      valueFrom:
        secretKeyRef: {name: {{ quote .Values.postgres.secret }}, key: {{ quote .Values.postgres.key }}}
  {{- end }}
  {{- if $isOpen }}
  ports:
    - {name: http, containerPort: 7280}
    {{- if $isGrpcOpen }}
    - {name: grpc, containerPort: 7272}
    {{- end }}
  # The dashboard's first page needs no token, and is served once the state is loaded, by a standby too. If only the
  # leader were ready, no update or drain could go on.
  {{- $page := printf "{path: /, port: http, scheme: %s}" (ternary "HTTP" "HTTPS" .Values.insecure) }}
  startupProbe: {httpGet: {{ $page }}, timeoutSeconds: 5, periodSeconds: 2, failureThreshold: 300}
  readinessProbe: {httpGet: {{ $page }}, timeoutSeconds: 5, periodSeconds: 5}
  livenessProbe: {httpGet: {{ $page }}, timeoutSeconds: 5, periodSeconds: 10, failureThreshold: 6}
  {{- end }}
  volumeMounts:
    - {name: settings, mountPath: /etc/rackfit/settings, readOnly: true}
    {{- if .Values.postgres.secret }}
    - {name: postgres, mountPath: /etc/rackfit/postgres, readOnly: true}
    {{- else }}
    - {name: state, mountPath: /var/lib/rackfit}
    {{- end }}
    {{- if .Values.tls.secret }}
    - {name: tls, mountPath: /etc/rackfit/tls, readOnly: true}
    - {name: access, mountPath: /etc/rackfit/access, readOnly: true}
    {{- end }}
{{- end }}

{{- define "rackfit.serverVolumes" -}}
- name: settings
  configMap: {name: rackfit}
{{- if .Values.postgres.secret }}
- name: postgres
  secret: {secretName: {{ quote .Values.postgres.secret }}}
{{- else }}
- name: state
  persistentVolumeClaim: {claimName: rackfit-state}
{{- end }}
{{- if .Values.tls.secret }}
- name: tls
  secret: {secretName: {{ quote .Values.tls.secret }}}
- name: access
  secret: {secretName: {{ quote .Values.access.secret }}}
{{- end }}
{{- end }}

{{- define "rackfit.controller" -}}
- name: controller
  {{- include "rackfit.container" . | nindent 2 }}
  resources: {{ toJson .Values.controller.resources }}
  args:
    - kube
    - {{ include "rackfit.addresses" . }}
    - --lease={{ .Release.Namespace }}/rackfit
    {{- range .Values.controller.args }}
    - {{ quote . }}
    {{- end }}
  {{- if .Values.tls.secret }}
  env:
    - {name: RACKFIT_CA, value: /etc/rackfit/client/ca.crt}
    - {name: RACKFIT_TOKEN_FILE, value: /etc/rackfit/client/controller.token}
  volumeMounts:
    - {name: client, mountPath: /etc/rackfit/client, readOnly: true}
  {{- end }}
{{- end }}

{{/* Neither the servers' key nor the other users' tokens. */}}
{{- define "rackfit.controllerVolumes" -}}
- name: client
  projected:
    sources:
      - secret: {name: {{ quote .Values.tls.secret }}, items: [{key: ca.crt, path: ca.crt}]}
      - secret: {name: {{ quote .Values.access.secret }}, items: [{key: controller.token, path: controller.token}]}
{{- end }}
