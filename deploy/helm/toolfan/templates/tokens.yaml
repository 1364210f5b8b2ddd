{{- if not .Values.tokens.existingSecret }}
{{- $name := include "toolfan.tokens" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "toolfan.labels" . | nindent 4 }}
data:
  {{- range $role := list "caller" "worker" "operator" }}
  {{- $token := get $kept (printf "%s-token" $role) | default (randAlphaNum 40 | b64enc) }}
  {{ $role }}-token: {{ $token | quote }}
  {{ $role }}-tokens: {{ get $kept (printf "%s-tokens" $role) | default $token | quote }}
  {{- end }}
{{- end }}
