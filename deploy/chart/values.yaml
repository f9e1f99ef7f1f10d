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
  deviceName: vway0

# namespace: tenant, for namespaces whose tenant has another name. A change applies to new pods.
tenantOfNamespace: {}

# Restarting a router ends its node's connections, so by default an upgrade waits until you delete the pod.
updateStrategy:
  type: OnDelete

tls:
  # A Secret with ca.crt, tls.crt and tls.key. Unset, the chart makes one and keeps it across upgrades.
  existingSecret: ""
  days: 3650

router:
  peerPort: 7471
  linkPort: 7472
  leaseSeconds: 40
  extraArgs: []
  # Set no CPU limit: throttling stalls every connection of the node.
  resources:
    requests: { cpu: 100m, memory: 256Mi }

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

networkPolicy:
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
