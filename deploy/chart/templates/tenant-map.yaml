apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "verbway.name" . }}-tenants
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
data: {{ toJson .Values.tenantOfNamespace }}
