# Generated from TenantSpec in src/common/schemas.ts: npx vitest run test/store/tenant-crd.test.ts -u
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.verbway.dev
spec:
  group: verbway.dev
  scope: Cluster
  names:
    kind: Tenant
    plural: tenants
    singular: tenant
    shortNames:
      - vwt
    categories:
      - verbway
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Endpoints
          type: integer
          jsonPath: .status.endpoints
        - name: Nodes
          type: integer
          jsonPath: .status.nodes
          priority: 1
        - name: Rate
          type: string
          jsonPath: .spec.qos.rateLimit
        - name: Weight
          type: integer
          jsonPath: .spec.qos.weight
        - name: Priority
          type: string
          jsonPath: .spec.qos.priority
        - name: Peers
          type: string
          jsonPath: .spec.peers
        - name: Peered
          type: string
          jsonPath: .status.conditions[?(@.type=="Peered")].status
        - name: Messages
          type: integer
          jsonPath: .spec.qos.messageRate
          priority: 1
        - name: Path
          type: string
          jsonPath: .spec.dataPath
          priority: 1
        - name: Direct
          type: boolean
          jsonPath: .spec.direct
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: A unit of RDMA isolation, with quota and QoS on each node. A pod's tenant is named after its namespace.
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$')
              message: a tenant's name is 1 to 63 lower-case letters, digits and inner hyphens
          properties:
            spec:
              type: object
              properties:
                qos:
                  type: object
                  properties:
                    rateLimit:
                      type: string
                      maxLength: 40
                      description: Bytes of every operation posted, READs included
                      x-kubernetes-validations:
                        - rule: "self.matches(r'^\\s*(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?\\s*([kmgtpKMGTP][iI]?)?\\s*((b(ps|/s|/sec))|([bB][iI][tT][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])?)|(B(ps|/s|/sec))|([bB][yY][tT][eE][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])))\\s*$') && [double(self.find(r'(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?')) * {'': 1.0, 'b': 1.0, 'k': 1000.0, 'ki': 1024.0, 'm': 1000000.0, 'mi': 1048576.0, 'g': 1000000000.0, 'gi': 1073741824.0, 't': 1000000000000.0, 'ti': 1099511627776.0, 'p': 1000000000000000.0, 'pi': 1125899906842624.0}[self.lowerAscii().find('b|[kmgtp]i?')] * (self.matches(r'((B(ps|/s|/sec))|([bB][yY][tT][eE][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])))\\s*$') ? 8.0 : 1.0)].all(bits, bits >= 8000.0 && bits <= 100000000000000.0)"
                          message: must be a rate from 8kbps to 100Tbps with its unit, such as 10Gbps or 1.5GB/s
                    messageRate:
                      type: integer
                      minimum: 1
                      maximum: 1000000000
                      description: Operations a second
                    minRate:
                      type: string
                      maxLength: 40
                      description: What it can send from each host, whatever the others do
                      x-kubernetes-validations:
                        - rule: "self.matches(r'^\\s*(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?\\s*([kmgtpKMGTP][iI]?)?\\s*((b(ps|/s|/sec))|([bB][iI][tT][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])?)|(B(ps|/s|/sec))|([bB][yY][tT][eE][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])))\\s*$') && [double(self.find(r'(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?')) * {'': 1.0, 'b': 1.0, 'k': 1000.0, 'ki': 1024.0, 'm': 1000000.0, 'mi': 1048576.0, 'g': 1000000000.0, 'gi': 1073741824.0, 't': 1000000000000.0, 'ti': 1099511627776.0, 'p': 1000000000000000.0, 'pi': 1125899906842624.0}[self.lowerAscii().find('b|[kmgtp]i?')] * (self.matches(r'((B(ps|/s|/sec))|([bB][yY][tT][eE][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])))\\s*$') ? 8.0 : 1.0)].all(bits, bits >= 8000.0 && bits <= 100000000000000.0)"
                          message: must be a rate from 8kbps to 100Tbps with its unit, such as 10Gbps or 1.5GB/s
                    ingressRateLimit:
                      type: string
                      maxLength: 40
                      description: Bytes that it receives on each host, READ responses included
                      x-kubernetes-validations:
                        - rule: "self.matches(r'^\\s*(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?\\s*([kmgtpKMGTP][iI]?)?\\s*((b(ps|/s|/sec))|([bB][iI][tT][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])?)|(B(ps|/s|/sec))|([bB][yY][tT][eE][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])))\\s*$') && [double(self.find(r'(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?')) * {'': 1.0, 'b': 1.0, 'k': 1000.0, 'ki': 1024.0, 'm': 1000000.0, 'mi': 1048576.0, 'g': 1000000000.0, 'gi': 1073741824.0, 't': 1000000000000.0, 'ti': 1099511627776.0, 'p': 1000000000000000.0, 'pi': 1125899906842624.0}[self.lowerAscii().find('b|[kmgtp]i?')] * (self.matches(r'((B(ps|/s|/sec))|([bB][yY][tT][eE][sS]?([pP][sS]|/[sS]|/[sS][eE][cC])))\\s*$') ? 8.0 : 1.0)].all(bits, bits >= 8000.0 && bits <= 100000000000000.0)"
                          message: must be a rate from 8kbps to 100Tbps with its unit, such as 10Gbps or 1.5GB/s
                    weight:
                      type: integer
                      minimum: 1
                      maximum: 1000
                      description: Share of a busy host
                    priority:
                      type: string
                      enum:
                        - bulk
                        - latency
                    dscp:
                      type: integer
                      minimum: 0
                      maximum: 63
                quota:
                  type: object
                  properties:
                    contexts:
                      type: integer
                      minimum: 0
                      maximum: 16777216
                    qps:
                      type: integer
                      minimum: 0
                      maximum: 16777216
                    cqs:
                      type: integer
                      minimum: 0
                      maximum: 16777216
                    mrs:
                      type: integer
                      minimum: 0
                      maximum: 16777216
                    cmIds:
                      type: integer
                      minimum: 0
                      maximum: 16777216
                    registeredBytes:
                      x-kubernetes-int-or-string: true
                      maxLength: 40
                      minimum: 0
                      maximum: 9007199254740991
                      pattern: ^\s*((\d+(\.0+)?|(\d+(?:\.\d+)?|\.\d+)[eE]\+?\d{1,2}|(\d+(?:\.\d+)?|\.\d+)([eE]\+?\d{1,2})?\s*[kmgtpKMGTP][iI]?)\s*((B)|([Bb]ytes?))?|(\d+(?:\.\d+)?|\.\d+)([eE]\+?\d{1,2})?\s*[kmgtpKMGTP][iI]\s*b)\s*$
                      x-kubernetes-validations:
                        - rule: "type(self) == int || double(self.find(r'(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?')) * {'': 1.0, 'b': 1.0, 'k': 1000.0, 'ki': 1024.0, 'm': 1000000.0, 'mi': 1048576.0, 'g': 1000000000.0, 'gi': 1073741824.0, 't': 1000000000000.0, 'ti': 1099511627776.0, 'p': 1000000000000000.0, 'pi': 1125899906842624.0}[self.lowerAscii().find('b|[kmgtp]i?')] <= 9007199254740991.0"
                          message: must be a size of at most 7PiB, such as 64GiB
                    sharedBytes:
                      x-kubernetes-int-or-string: true
                      maxLength: 40
                      minimum: 0
                      maximum: 9007199254740991
                      pattern: ^\s*((\d+(\.0+)?|(\d+(?:\.\d+)?|\.\d+)[eE]\+?\d{1,2}|(\d+(?:\.\d+)?|\.\d+)([eE]\+?\d{1,2})?\s*[kmgtpKMGTP][iI]?)\s*((B)|([Bb]ytes?))?|(\d+(?:\.\d+)?|\.\d+)([eE]\+?\d{1,2})?\s*[kmgtpKMGTP][iI]\s*b)\s*$
                      x-kubernetes-validations:
                        - rule: "type(self) == int || double(self.find(r'(\\d+(?:\\.\\d+)?|\\.\\d+)([eE]\\+?\\d{1,2})?')) * {'': 1.0, 'b': 1.0, 'k': 1000.0, 'ki': 1024.0, 'm': 1000000.0, 'mi': 1048576.0, 'g': 1000000000.0, 'gi': 1073741824.0, 't': 1000000000000.0, 'ti': 1099511627776.0, 'p': 1000000000000000.0, 'pi': 1125899906842624.0}[self.lowerAscii().find('b|[kmgtp]i?')] <= 9007199254740991.0"
                          message: must be a size of at most 7PiB, such as 64GiB
                peers:
                  type: array
                  maxItems: 256
                  description: Two tenants can talk only when each names the other
                  items:
                    type: string
                    pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                cidrs:
                  type: array
                  maxItems: 64
                  description: If given, the tenant's addresses must lie in these networks
                  items:
                    type: string
                    maxLength: 49
                    x-kubernetes-validations:
                      - rule: isCIDR(self) && cidr(self) == cidr(self).masked()
                        message: must be a network with no host bits set, such as 10.0.0.0/16 or fd00::/64
                external:
                  type: array
                  maxItems: 64
                  description: The rdma_cm servers outside Verbway that it may reach, with dataPath nic
                  items:
                    type: object
                    required:
                      - cidr
                      - ports
                    properties:
                      cidr:
                        type: string
                        maxLength: 49
                        x-kubernetes-validations:
                          - rule: isCIDR(self) && cidr(self) == cidr(self).masked()
                            message: must be a network with no host bits set, such as 10.0.0.0/16 or fd00::/64
                      ports:
                        type: array
                        maxItems: 64
                        items:
                          type: integer
                          minimum: 1
                          maximum: 65535
                published:
                  type: array
                  maxItems: 64
                  description: Lets clients outside Verbway, from cidr, reach its listener on port through the host's hostPort
                  items:
                    type: object
                    required:
                      - port
                      - hostPort
                      - cidr
                    properties:
                      port:
                        type: integer
                        minimum: 1
                        maximum: 65535
                      hostPort:
                        type: integer
                        minimum: 1
                        maximum: 65535
                      cidr:
                        type: string
                        maxLength: 49
                        x-kubernetes-validations:
                          - rule: isCIDR(self) && cidr(self) == cidr(self).masked()
                            message: must be a network with no host bits set, such as 10.0.0.0/16 or fd00::/64
                dataPath:
                  type: string
                  enum:
                    - soft
                    - nic
                direct:
                  type: boolean
                  description: False keeps all its traffic on the switch, even between uncapped processes of one host
            status:
              type: object
              properties:
                observedGeneration:
                  type: integer
                endpoints:
                  type: integer
                  description: Its pods and other endpoints that have an address
                nodes:
                  type: integer
                  description: The nodes that those are on
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  items:
                    type: object
                    required:
                      - type
                      - status
                    properties:
                      type:
                        type: string
                      status:
                        type: string
                      reason:
                        type: string
                      message:
                        type: string
                      observedGeneration:
                        type: integer
                      lastTransitionTime:
                        type: string
                        format: date-time
