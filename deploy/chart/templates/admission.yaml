{{- /*
All routers share one service account, and RBAC cannot tell them apart. A pod's token also names its node, and these
policies hold each router to that. Routers rely on them: each believes the certificate that it finds in a `Router`.
*/}}

{{- /* A value as a CEL literal. `dyn` lets a map hold several types. */}}
{{- define "verbway.cel" -}}
{{- if kindIs "map" . -}}
dyn({ {{- range $key, $value := . }}{{ toJson $key }}: {{ include "verbway.cel" $value }}, {{ end -}} })
{{- else if kindIs "slice" . -}}
dyn([ {{- range . }}{{ include "verbway.cel" . }}, {{ end -}} ])
{{- else -}}
dyn({{ toJson . }})
{{- end -}}
{{- end }}

{{- $name := include "verbway.name" . }}

{{- define "verbway.policy.own" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [verbway.dev], apiVersions: ["*"], resources: [routers], operations: [CREATE, UPDATE]}
    - {apiGroups: [verbway.dev], apiVersions: ["*"], resources: [overlayaddresses], operations: [CREATE, UPDATE, DELETE]}
    - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, UPDATE]}
    - {apiGroups: [""], apiVersions: ["*"], resources: [events], operations: [CREATE]}
validations:
  - expression: >-
      [object, oldObject].all(o, o == null || variables.node == (
        request.resource.resource == 'overlayaddresses' ? o.spec.host :
        request.resource.resource == 'events' ? o.source.host : o.metadata.name))
    message: a router may change only what its own node owns
    reason: Forbidden
{{- end }}

{{- define "verbway.policy.trusted" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [verbway.dev, coordination.k8s.io], apiVersions: ["*"], resources: ["*/*"], operations: [CREATE, UPDATE, DELETE]}
    - {apiGroups: [""], apiVersions: ["*"], resources: [events], operations: [CREATE]}
validations:
  - expression: variables.node != ''
    message: a router's token must be bound to a pod, so that it names a node
    reason: Forbidden
  - expression: {{ printf "!(variables.node in %s)" (toJson (.Values.refusedNodes | default list)) | quote }}
    message: this node is one of the chart's refusedNodes
    reason: Forbidden
  - expression: >-
      object == null || !has(object.metadata.finalizers) ||
      oldObject != null && has(oldObject.metadata.finalizers) && object.metadata.finalizers == oldObject.metadata.finalizers
    message: a router may not keep an object from being deleted
    reason: Forbidden
{{- end }}

{{- /* Checked against each of the DaemonSet's pods. */}}
{{- define "verbway.policy.silent" }}
paramKind: {apiVersion: v1, kind: Pod}
matchConstraints:
  resourceRules:
    - {apiGroups: [verbway.dev], apiVersions: ["*"], resources: [routers], operations: [DELETE]}
validations:
  - expression: >-
      oldObject.metadata.name == variables.node || params == null ||
      params.spec.?nodeName.orValue('') != oldObject.metadata.name ||
      !params.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
    message: a router may remove another only while that one's pod is not ready
    reason: Forbidden
{{- end }}

{{- define "verbway.policy.new-tenants" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [verbway.dev], apiVersions: ["*"], resources: [tenants], operations: [CREATE]}
validations:
  - expression: {{ printf "object.?spec.orValue({}) == %s" (include "verbway.cel" (.Values.tenantDefaults | default dict)) | quote }}
    message: a router may create a tenant only with the chart's tenantDefaults; use kubectl, or set routersEditTenants
    reason: Forbidden
{{- end }}

{{- /* Checked against each namespace. */}}
{{- define "verbway.policy.orphans" }}
paramKind: {apiVersion: v1, kind: Namespace}
matchConstraints:
  resourceRules:
    - {apiGroups: [verbway.dev], apiVersions: ["*"], resources: [tenants], operations: [DELETE]}
validations:
  - expression: >-
      has(oldObject.metadata.ownerReferences) &&
      oldObject.metadata.ownerReferences.all(o, o.kind == 'Namespace' && o.uid != params.metadata.uid)
    message: a router may delete only a tenant whose namespace has gone; use kubectl, or set routersEditTenants
    reason: Forbidden
{{- end }}

{{- $policies := list "own" "trusted" "silent" }}
{{- if not .Values.routersEditTenants }}
{{- $policies = concat $policies (list "new-tenants" "orphans") }}
{{- end }}
{{- range $policy := $policies }}
{{- $fullName := printf "%s.%s.%s" $policy $name $.Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $fullName }}
  labels: {{- include "verbway.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: from-a-router
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ $name }}'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
  {{- include (printf "verbway.policy.%s" $policy) $ | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $fullName }}
  labels: {{- include "verbway.labels" $ | nindent 4 }}
spec:
  policyName: {{ $fullName }}
  validationActions: [Deny]
  {{- if eq $policy "silent" }}
  paramRef:
    namespace: {{ $.Release.Namespace | quote }}
    selector:
      matchLabels: {{- include "verbway.selector" $ | nindent 8 }}
    parameterNotFoundAction: Allow
  {{- else if eq $policy "orphans" }}
  paramRef:
    selector: {}
    parameterNotFoundAction: Deny
  {{- end }}
{{- end }}
