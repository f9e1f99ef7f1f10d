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
      - alert: VerbwayLinkDown
        expr: verbway_peer_link_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The router at {{ $labels.instance }} has no data link to {{ $labels.peer }}
          description: RDMA between the two hosts fails. "verbway doctor" on either tries the link, and names the cause.
      - alert: VerbwayLinkFlapping
        expr: increase(verbway_peer_reconnections_total[15m]) / verbway_peer_links > 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The links between {{ $labels.instance }} and {{ $labels.peer }} keep breaking
          description: Each break stalls RC and loses datagrams. Both routers' logs say why, under "a link is down".
      - alert: VerbwayLinkFellBackToTcp
        expr: verbway_peer_carrier{carrier="tcp"} and ignoring (carrier) max_over_time(verbway_peer_carrier{carrier="rdma"}[1d])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: TCP carries links between {{ $labels.instance }} and {{ $labels.peer }} that RDMA used to
          description: Traffic goes on, more slowly. Check the device and the fabric with "verbway doctor --nic".
      - alert: VerbwayLinkSlow
        expr: verbway_peer_round_trip_seconds > 0.01 and verbway_peer_round_trip_seconds > 10 * quantile_over_time(0.5, verbway_peer_round_trip_seconds[1d])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The round trip from {{ $labels.instance }} to {{ $labels.peer }} is {{ $value | humanizeDuration }}
          description: That is over ten times the usual. Look for congestion or loss between the two hosts.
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
