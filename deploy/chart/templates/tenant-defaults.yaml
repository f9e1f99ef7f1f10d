apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "verbway.name" . }}-defaults
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
data:
  tenant.yaml: {{ toJson .Values.tenantDefaults | quote }}
