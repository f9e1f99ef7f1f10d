# Pods of `serving` go first and get three times the share of a busy node; those of `batch` are capped.
# Run perftest.yaml in both namespaces to compare: kubectl -n batch apply -f perftest.yaml
apiVersion: v1
kind: Namespace
metadata: { name: serving }
---
apiVersion: v1
kind: Namespace
metadata: { name: batch }
---
apiVersion: verbway.dev/v1
kind: Tenant
metadata: { name: serving }
spec:
  qos: { weight: 3, priority: latency }
---
apiVersion: verbway.dev/v1
kind: Tenant
metadata: { name: batch }
spec:
  qos: { weight: 1, rateLimit: 2Gbps }
  quota: { qps: 1024, registeredBytes: 16GiB }
