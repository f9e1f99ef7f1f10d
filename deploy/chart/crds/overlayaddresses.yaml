apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: overlayaddresses.verbway.dev
spec:
  group: verbway.dev
  scope: Namespaced
  names: { kind: OverlayAddress, plural: overlayaddresses, singular: overlayaddress, categories: [verbway] }
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Tenant, type: string, jsonPath: .spec.tenant }
        - { name: IP, type: string, jsonPath: .spec.ip }
        - { name: Pod, type: string, jsonPath: .spec.pod.name }
        - { name: Host, type: string, jsonPath: .spec.host }
        - { name: Endpoint, type: string, jsonPath: .spec.endpointId }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          description: Which endpoint has an address of a tenant. Only routers write these.
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [tenant, ip, endpointId, host]
              properties:
                tenant: { type: string, maxLength: 63 }
                ip: { type: string, maxLength: 45 }
                endpointId: { type: string, maxLength: 253 }
                host: { type: string, maxLength: 253 }
                pod:
                  type: object
                  description: The pod's namespace, name, labels and named ports, for NetworkPolicy.
                  x-kubernetes-preserve-unknown-fields: true
