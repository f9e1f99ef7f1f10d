# Needs a RuntimeClass named gvisor whose runsc has --host-uds=open, so that the sandbox can reach the router's socket.
apiVersion: v1
kind: Pod
metadata: { name: sandboxed }
spec:
  runtimeClassName: gvisor
  restartPolicy: Never
  containers:
    - name: devinfo
      image: rdma-tools
      imagePullPolicy: IfNotPresent
      command: [ibv_devinfo, -v]
      resources: { limits: { verbway.dev/rdma: 1 } }
      securityContext: { runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
