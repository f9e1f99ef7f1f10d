{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "verbway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson (merge (include "verbway.labels" . | fromYaml) .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "verbway.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      # The metrics have an `endpoint` label of their own.
      honorLabels: true
{{- end }}
