{{- /* A NetworkPolicy does not apply to pods on the host's network. */}}
{{- if and .Values.networkPolicy.enabled (not (include "verbway.hostNetwork" .)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "verbway.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "verbway.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "verbway.selector" . | nindent 14 }}
      ports:
        - port: {{ .Values.router.peerPort }}
        - port: {{ .Values.router.linkPort }}
    {{- if and .Values.podMonitor.enabled .Values.networkPolicy.metricsFrom }}
    - from: {{ toJson .Values.networkPolicy.metricsFrom }}
      ports:
        - port: {{ .Values.agent.probePort }}
    {{- end }}
  # No selector can name the API server, and routers must reach it under a default-deny policy too.
  egress:
    - {}
{{- end }}
