{{- $persistence := include "toolfan.persistence" . | fromJson }}
{{- if and (include "toolfan.claim" .) (not $persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "toolfan.claim" . }}
  labels: {{- include "toolfan.labels" . | nindent 4 }}
  annotations:
    # It holds the ledger.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote $persistence.size }} }
{{- end }}
