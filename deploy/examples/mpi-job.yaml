# An all-reduce over UCX. Needs the Kubeflow MPI operator.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: { name: allreduce }
spec:
  slotsPerWorker: 1
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: rdma-tools
              imagePullPolicy: IfNotPresent
              command: [mpirun, --allow-run-as-root, -n, "2"]
              args: [python3, -c, "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))"]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: rdma-tools
              imagePullPolicy: IfNotPresent
              resources: { limits: { verbway.dev/rdma: 1 } }
