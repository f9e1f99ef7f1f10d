{{- if not .Values.tls.existingSecret }}
{{- $name := printf "%s-tls" (include "verbway.name" .) }}
{{- $present := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
type: kubernetes.io/tls
{{- if $present }}
data: {{ toJson $present.data }}
{{- else }}
{{- $ca := genCA "verbway-ca" (int .Values.tls.days) }}
{{- $router := genSignedCert "verbway-router" nil (list "verbway-router") (int .Values.tls.days) $ca }}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $router.Cert }}
  tls.key: {{ b64enc $router.Key }}
{{- end }}
{{- end }}
