apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolfan.name" . }}
  labels: {{- include "toolfan.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "toolfan.server" . | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secretName }}tls{{ else }}grpc{{ end }}
---
# Apart, so that a load balancer for gRPC does not expose it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "toolfan.name" . }}-admin
  labels:
    {{- include "toolfan.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
spec:
  clusterIP: None
  # A draining pod is still scraped.
  publishNotReadyAddresses: true
  selector: {{- include "toolfan.server" . | nindent 4 }}
  ports:
    - { name: admin, port: 9464, targetPort: admin }
