apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routers.verbway.dev
spec:
  group: verbway.dev
  scope: Namespaced
  names: { kind: Router, plural: routers, singular: router, categories: [verbway] }
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Address, type: string, jsonPath: .spec.address }
        - { name: Version, type: string, jsonPath: .spec.version }
        - { name: Backend, type: string, jsonPath: .spec.backend }
        - { name: Started, type: date, jsonPath: .spec.startedAt }
      schema:
        openAPIV3Schema:
          type: object
          description: A running router. Only routers write these.
          required: [spec]
          properties:
            spec:
              type: object
              # Helm never upgrades a CRD, and a newer router may add fields.
              x-kubernetes-preserve-unknown-fields: true
              required: [id, version, backend, startedAt]
              properties:
                id: { type: string, maxLength: 253 }
                version: { type: string, maxLength: 253 }
                backend: { type: string, enum: [soft, verbs] }
                startedAt: { type: string, format: date-time }
                address: { type: string, maxLength: 45 }
                peerPort: { type: integer, minimum: 1, maximum: 65535 }
                linkPort: { type: integer, minimum: 1, maximum: 65535 }
                certificate: { type: string, maxLength: 4096 }
