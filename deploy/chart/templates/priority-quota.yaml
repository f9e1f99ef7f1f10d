{{- /* GKE admits a system priority class outside kube-system only where a quota covers it. */}}
{{- if hasPrefix "system-" .Values.priorityClassName }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "verbway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
