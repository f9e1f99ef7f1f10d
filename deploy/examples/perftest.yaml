# kubectl apply -f perftest.yaml && kubectl logs -f perftest-client
# The Service is headless, so that -R works too: rdma_cm needs the pod's own address rather than a cluster IP.
apiVersion: v1
kind: Service
metadata: { name: perftest-server }
spec:
  clusterIP: None
  selector: { app: perftest-server }
---
apiVersion: v1
kind: Pod
metadata:
  name: perftest-server
  labels: { app: perftest-server }
spec:
  restartPolicy: OnFailure
  containers:
    - name: server
      image: rdma-tools
      imagePullPolicy: IfNotPresent
      command: [ib_write_bw, -F, --report_gbits]
      resources: { limits: { verbway.dev/rdma: 1 } }
      securityContext: { runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
---
apiVersion: v1
kind: Pod
metadata: { name: perftest-client }
spec:
  restartPolicy: OnFailure
  containers:
    - name: client
      image: rdma-tools
      imagePullPolicy: IfNotPresent
      command: [ib_write_bw, -F, --report_gbits, perftest-server]
      resources: { limits: { verbway.dev/rdma: 1 } }
      securityContext: { runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
