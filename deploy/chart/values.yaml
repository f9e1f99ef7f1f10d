# Built from deploy/Containerfile. The tag defaults to the chart's appVersion.
image:
  repository: verbway
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# soft needs no hardware. verbs adds the NIC path, and runs the router privileged on the host's network.
backend: soft
verbs:
  # The host's RDMA device and GID index. Unset, the router chooses.
  device: ""
  gidIndex: null

# What pods ask for, how many a node has, and what they see.
resource:
  name: verbway.dev/rdma
  count: 1000
  # The most that one pod may ask for. One for each container is enough, and more give it no more.
  maxPerPod: 32
  deviceName: vway0

# namespace: tenant, for namespaces whose tenant has another name. A change applies to new pods.
tenantOfNamespace: {}

# The settings that a namespace's tenant starts from, as in a Tenant's spec. A change applies to new tenants.
tenantDefaults: {}
# on-use: a namespace's first pod creates its tenant. declared: a pod gets no device until there is a Tenant.
tenantCreation: on-use

# Empty: a rolling update, a node at a time, which programs see as a pause. With `backend: verbs` it is OnDelete,
# because connections on the NIC path end with their router.
updateStrategy: {}

# Lets REST, on any node, change and delete every tenant. Otherwise only kubectl does.
routersEditTenants: false

# Nodes that are no longer trusted. Other routers drop them, and the API server refuses their routers' writes.
refusedNodes: []

router:
  peerPort: 7471
  linkPort: 7472
  leaseSeconds: 40
  extraArgs: []
  # The engine can keep a core busy. Set no CPU limit: throttling stalls every connection of the node.
  resources:
    requests: { cpu: 1, memory: 512Mi }

agent:
  probePort: 7473
  resources:
    requests: { cpu: 50m, memory: 128Mi }

# Further variables for both containers, by name.
env: {}
logLevel: info
hostNetwork: false
kubeletDir: /var/lib/kubelet
runDir: /run/verbway
stateDir: /var/lib/verbway
# For the libraries that pods load. Unset, it lies in kubeletDir, which every platform lets programs run from.
filesDir: ""
# Ignored on nodes without SELinux. Those with it also need deploy/selinux/verbway.cil.
seLinuxOptions: { type: spc_t, level: s0 }

networkPolicy:
  # RDMA obeys the cluster's NetworkPolicies, even if the CNI does not.
  enforce: true
  # Makes one for the routers' own pods.
  enabled: true
  # Who may read the metrics, as NetworkPolicy peers.
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

# Serves /metrics on the agent's port, without authentication, and tells the Prometheus operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
