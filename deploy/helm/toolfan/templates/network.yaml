{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "toolfan.name" . }}
  labels: {{- include "toolfan.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "toolfan.server" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: grpc }]
      from:
        - podSelector:
            matchLabels: {{- include "toolfan.workers" . | nindent 14 }}
        {{- range .Values.networkPolicy.grpcFrom }}
        - {{ toJson . }}
        {{- end }}
    {{- /* A rule with an empty list would admit everyone. */}}
    {{- with .Values.networkPolicy.adminFrom }}
    - ports: [{ port: admin }]
      from: {{ toJson . }}
    {{- end }}
{{- if .Values.workers }}
---
# Workers dial out, so nothing needs to reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "toolfan.name" . }}-workers
  labels: {{- include "toolfan.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "toolfan.workers" . | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
{{- end }}
