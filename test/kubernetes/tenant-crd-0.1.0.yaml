apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.verbway.dev
spec:
  group: verbway.dev
  # Not namespaced, so that the right to run pods is never the right to change their limits.
  scope: Cluster
  names: { kind: Tenant, plural: tenants, singular: tenant, shortNames: [vwt], categories: [verbway] }
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Rate, type: string, jsonPath: .spec.qos.rateLimit }
        - { name: Weight, type: integer, jsonPath: .spec.qos.weight }
        - { name: Priority, type: string, jsonPath: .spec.qos.priority }
        - { name: Peers, type: string, jsonPath: .spec.peers }
        - { name: Messages, type: integer, jsonPath: .spec.qos.messageRate, priority: 1 }
        - { name: Path, type: string, jsonPath: .spec.dataPath, priority: 1 }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          description: A unit of RDMA isolation, quota and QoS. A pod's tenant is named after its namespace.
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$')
              message: a tenant's name is 1 to 63 lower-case letters, digits and inner hyphens
          properties:
            spec:
              type: object
              properties:
                qos:
                  type: object
                  description: Applies on each node.
                  properties:
                    rateLimit:
                      type: string
                      description: Bytes of every operation posted, READs included, such as 10Gbps or 1.5GB/s.
                      maxLength: 40
                      x-kubernetes-validations:
                        - rule: >-
                            self.matches(r'^\s*(\d+(\.\d+)?|\.\d+)([eE]\+?\d{1,2})?\s*((?i)[kmgtp]i?)?\s*([bB](ps|/s|/sec)|(?i:bits?(ps|/s|/sec)?|bytes?(ps|/s|/sec)))\s*$')
                            && self.matches('^[^eE]*[1-9]')
                          message: must be a rate above zero with its unit, such as 10Gbps or 1.5GB/s
                    messageRate: { type: integer, minimum: 1, maximum: 1000000000, description: Operations a second. }
                    weight: { type: integer, minimum: 1, maximum: 1000, description: Share of a busy node. }
                    priority: { type: string, enum: [bulk, latency] }
                    dscp: { type: integer, minimum: 0, maximum: 63 }
                quota:
                  type: object
                  description: Applies on each node.
                  properties:
                    contexts: &count { type: integer, minimum: 0, maximum: 16777216 }
                    qps: *count
                    cqs: *count
                    mrs: *count
                    cmIds: *count
                    registeredBytes: &size
                      description: A size such as 64GiB, or a number of bytes.
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maxLength: 40
                      pattern: '^\s*(\d+(\.\d+)?|\.\d+)([eE]\+?\d{1,2})?\s*([kKmMgGtTpP]([iI]b?)?)?\s*(B|[Bb]ytes?)?\s*$'
                    sharedBytes: *size
                peers:
                  type: array
                  description: Two tenants can talk only when each names the other.
                  maxItems: 256
                  items: { type: string, pattern: "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$" }
                cidrs:
                  type: array
                  description: If given, the tenant's addresses must lie in these networks.
                  maxItems: 64
                  items: { type: string, format: cidr, maxLength: 49 }
                dataPath: { type: string, enum: [soft, nic] }
