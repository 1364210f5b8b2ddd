{{/* Short enough to leave room for a worker's name. */}}
{{- define "toolfan.name" -}}
{{- $name := ternary .Release.Name (printf "%s-toolfan" .Release.Name) (contains "toolfan" .Release.Name) | replace "." "-" -}}
{{- if gt (len $name) 36 }}{{ trunc 29 $name }}-{{ sha256sum $name | trunc 6 }}{{ else }}{{ $name }}{{ end -}}
{{- end }}

{{- define "toolfan.release" -}}
app.kubernetes.io/name: toolfan
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolfan.labels" -}}
{{ include "toolfan.release" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "toolfan.server" -}}
{{ include "toolfan.release" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "toolfan.workers" -}}
{{ include "toolfan.release" . }}
app.kubernetes.io/component: worker
{{- end }}

{{- define "toolfan.tokens" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" (include "toolfan.name" .)) }}
{{- end }}

{{- define "toolfan.url" -}}
{{ if .Values.tls.secretName }}https{{ else }}http{{ end }}://{{ include "toolfan.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}

{{/* `helm upgrade --reuse-values` brings no defaults that the earlier chart lacked. */}}
{{- define "toolfan.persistence" -}}
{{ mergeOverwrite (dict "enabled" true "size" "16Gi") (.Values.persistence | default dict) | toJson }}
{{- end }}

{{/* The claim that holds the store. Empty with NATS, and for a store in memory. */}}
{{- define "toolfan.claim" -}}
{{- $persistence := include "toolfan.persistence" . | fromJson -}}
{{- if and $persistence.enabled (not .Values.nats.url) -}}
{{ $persistence.existingClaim | default (printf "%s-data" (include "toolfan.name" .)) }}
{{- end -}}
{{- end }}

{{/* No other pod can serve until the one with the volume has gone, so that one does not linger. */}}
{{- define "toolfan.delay" -}}
{{ if include "toolfan.claim" . }}0{{ else }}{{ int64 .Values.shutdown.delaySeconds }}{{ end }}
{{- end }}

{{/* Not empty if the Secret of tokens has the operators'. A server does not start without a file that it is told of. */}}
{{- define "toolfan.hasOperator" -}}
{{ if or (not .Values.tokens.existingSecret) .Values.tokens.existingHasOperator }}true{{ end }}
{{- end }}

{{/* A Kubernetes quantity, in bytes. */}}
{{- define "toolfan.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $text := toJson . | trimAll "\"" -}}
{{- mulf (regexFind "^[0-9.]+" $text) (get $units (regexFind "[A-Za-z]*$" $text)) | int64 -}}
{{- end }}

{{/* What the pods of the server and of workers share. Takes the root, the pod's values and hasStore. */}}
{{- define "toolfan.pod" -}}
{{- $user := .pod.runAsUser | default 65532 | int64 -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ $user }}
  runAsGroup: {{ $user }}
  fsGroup: {{ $user }}
  {{- if .hasStore }}
  # Otherwise each start opens the store's files to the group.
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
  seccompProfile: { type: RuntimeDefault }
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field, $value := pick .pod "nodeSelector" "tolerations" "affinity" "serviceAccountName" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What their containers share. It ends inside volumeMounts. */}}
{{- define "toolfan.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- range $field, $value := pick . "command" "args" "envFrom" "resources" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
volumeMounts:
  - { name: tmp, mountPath: /tmp }
  - { name: secrets, mountPath: /run/toolfan, readOnly: true }
  {{- range .volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "toolfan.config" -}}
{{- $memory := include "toolfan.bytes" .Values.resources.limits.memory | int64 -}}
{{- if lt $memory 134217728 }}{{ fail "resources.limits.memory must be at least 128Mi" }}{{ end -}}
{{- $delay := include "toolfan.delay" . | int64 -}}
{{- $settings := dict
  "caller_token_file" "/run/toolfan/caller-tokens"
  "worker_token_file" "/run/toolfan/worker-tokens"
  "shutdown_delay" (printf "%ds" $delay)
  "drain_timeout" (printf "%ds" (int64 .Values.shutdown.drainSeconds))
  "max_held_bytes" (div $memory 4) -}}
{{- if include "toolfan.hasOperator" . }}{{ $_ := set $settings "operator_token_file" "/run/toolfan/operator-tokens" }}{{ end -}}
{{- if .Values.tls.secretName -}}
  {{- $_ := set $settings "tls_cert_file" "/run/toolfan/tls.crt" -}}
  {{- $_ := set $settings "tls_key_file" "/run/toolfan/tls.key" -}}
  {{- if .Values.tls.requireClientCertificate }}{{ $_ := set $settings "tls_client_ca_file" "/run/toolfan/ca.crt" }}{{ end -}}
{{- else if .Values.tls.requireClientCertificate -}}
  {{- fail "tls.requireClientCertificate needs tls.secretName" -}}
{{- end -}}
{{- if .Values.nats.url -}}
  {{- $own := printf "%s-%s" .Release.Namespace (include "toolfan.name" .) -}}
  {{- $_ := set $settings "nats" .Values.nats.url -}}
  {{- $_ := set $settings "nats_prefix" (.Values.nats.prefix | default (ternary $own (sha256sum $own | trunc 32) (le (len $own) 63))) -}}
  {{- range $kind, $key := .Values.nats.keys -}}
    {{- $_ := set $settings (printf "nats_%s_file" $kind) (printf "/run/toolfan/nats-%s" $kind) -}}
  {{- end -}}
{{- else -}}
  {{- $limits := dict "record" (div $memory 8) "output" (div $memory 16) "ledger" (div $memory 16) -}}
  {{- if include "toolfan.claim" . -}}
    {{- $disk := include "toolfan.bytes" (include "toolfan.persistence" . | fromJson).size | int64 -}}
    {{- if lt $disk 268435456 }}{{ fail "persistence.size must be at least 256Mi" }}{{ end -}}
    {{- $limits = dict "record" (div $disk 2) "output" (div $disk 16) "ledger" (div $disk 4) -}}
  {{- end -}}
  {{- range $part, $bytes := $limits }}{{ $_ := set $settings (printf "max_%s_bytes" $part) $bytes }}{{ end -}}
  {{- /* In an upgrade, the new pod gets its workers only once the old one's delay is over. */ -}}
  {{- $_ := set $settings "worker_wait" (printf "%ds" (add $delay 15)) -}}
{{- end -}}
{{- /* JSON's scalars and lists are TOML too, and toToml would write 5000 as 5000.0. */ -}}
{{- range $key, $value := mergeOverwrite $settings .Values.settings -}}
{{ $key }} = {{ toJson $value }}
{{ end }}
{{ .Values.config }}
{{- end }}
