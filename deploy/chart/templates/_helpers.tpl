{{- define "verbway.name" -}}
{{ contains "verbway" .Release.Name | ternary .Release.Name (printf "%s-verbway" .Release.Name) | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "verbway.selector" -}}
app.kubernetes.io/name: verbway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "verbway.labels" -}}
{{ include "verbway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "verbway.hostNetwork" -}}
{{ if or .Values.hostNetwork (eq .Values.backend "verbs") }}true{{ end }}
{{- end }}

{{- define "verbway.updateType" -}}
{{ .Values.updateStrategy.type | default (eq .Values.backend "verbs" | ternary "OnDelete" "RollingUpdate") }}
{{- end }}

{{- define "verbway.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "verbway.env" -}}
- name: VERBWAY_RUN_DIR
  value: {{ .Values.runDir | quote }}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- range $name, $value := .Values.env }}
- name: {{ $name | quote }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}
