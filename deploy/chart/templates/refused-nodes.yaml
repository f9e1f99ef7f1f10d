apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "verbway.name" . }}-refused
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
data:
  nodes.json: {{ .Values.refusedNodes | default list | toJson | quote }}
