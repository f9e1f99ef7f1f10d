{{- $name := printf "%s-devices" (include "verbway.name" .) }}
{{- $resource := .Values.resource.name }}
{{- $most := int .Values.resource.maxPerPod }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
spec:
  # No fault of this rule may keep a cluster from making pods.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: asked
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]))
        .map(c, quantity(string(c.?resources.?limits[?'{{ $resource }}'].orValue('0'))).asApproximateFloat())
  validations:
    - expression: variables.asked.sum() <= {{ $most }}.0
      message: a pod may ask for at most {{ $most }} of {{ $resource }}; 1 gives a container all that it can use
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
