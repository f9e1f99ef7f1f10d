# Prometheus alert rules. VerbwayRouterDown expects the scrape job's name to contain "verbway".
groups:
  - name: verbway
    rules:
      - alert: VerbwayRouterDown
        expr: up{job=~".*verbway.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The router at {{ $labels.instance }} cannot be scraped
          description: Its containers have no RDMA while it is down. Run "verbway doctor" on that host.
      - alert: VerbwayStoreUnreachable
        expr: verbway_store_reachable == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The router at {{ $labels.instance }} cannot reach its store
          description: Established traffic goes on, but endpoints cannot be made and tenant changes do not arrive.
      - alert: VerbwayCertificateExpiring
        expr: verbway_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.use }} certificate of {{ $labels.instance }} has under 14 days left
          description: Replace the file. The router picks it up without a restart.
      - alert: VerbwayQuotaNearlyUsed
        expr: verbway_tenant_usage / (verbway_tenant_quota > 0) > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Tenant {{ $labels.tenant }} uses {{ $value | humanizePercentage }} of its {{ $labels.resource }}
          description: At the quota its calls on {{ $labels.instance }} fail with ENOMEM.
      - alert: VerbwayCallsRefused
        expr: rate(verbway_tenant_refusals_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Calls of tenant {{ $labels.tenant }} keep being refused ({{ $labels.reason }})
          description: On {{ $labels.instance }}, "verbway endpoint refusals ID" gives the causes.
      - alert: VerbwayErrorCompletions
        expr: rate(verbway_tenant_errors_total{status!="wr_flush_err"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Operations of tenant {{ $labels.tenant }} keep failing with {{ $labels.status }}
          description: For retry_exc_err, "verbway doctor A B" checks the path between two endpoints.
      - alert: VerbwayEngineSaturated
        expr: rate(verbway_engine_busy_seconds_total[5m]) > 0.9
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Engine thread {{ $labels.thread }} of {{ $labels.instance }} is the bottleneck
          description: Tenants now share it by weight. With several busy tenants, raise --engine-threads.
      - alert: VerbwayLeftDraining
        expr: verbway_router_draining == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The router at {{ $labels.instance }} has refused new clients for an hour
          description: Restart it, or run "verbway drain --cancel".
