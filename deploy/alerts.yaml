# Prometheus alerting rules for ratelimitd. docs/monitoring.md says how to scrape it.
groups:
  - name: ratelimitd
    rules:
      - alert: RateLimitFallbackLasting
        expr: max_over_time(ratelimit_degraded[1m]) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} keeps deciding without Redis"
          description: Limits are on the fallback. The admin page and the log give the cause.
      - alert: RateLimitRedisLate
        expr: sum by (job, namespace) (rate(ratelimit_decisions_total{degraded="true"}[5m])) / sum by (job, namespace) (rate(ratelimit_decisions_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of decisions are made without Redis"
          description: Unless Redis is down, it answers later than --redis-timeout, or than callers' deadlines, such as Envoy's 20 ms.
      - alert: RateLimitRefusing
        expr: sum by (job, namespace) (rate(ratelimit_decisions_total{outcome=~"unavailable|error"}[5m])) / sum by (job, namespace) (rate(ratelimit_decisions_total[5m])) > 0.01
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of decisions fail"
          description: Redis is too busy, or it is down and the fallback is deny_all. The log gives the cause.
      - alert: RateLimitSlow
        expr: histogram_quantile(0.99, sum by (job, namespace, le) (rate(ratelimit_store_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One decision in a hundred takes {{ $value | humanizeDuration }}"
          description: Redis is far away or busy, or the replicas lack CPU. By default the fallback answers after 100 ms of silence.
      - alert: RateLimitReloadFailed
        expr: ratelimit_reload_failed == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its new {{ $labels.kind }} files"
          description: The old rules stay in force, but a restart would fail. `ratelimitd check` names the line.
      - alert: RateLimitGone
        expr: count by (job, namespace) (last_over_time(ratelimit_degraded[6h])) unless count by (job, namespace) (ratelimit_degraded)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No replica of {{ $labels.job }} can be scraped"
          description: Either all are down, or Prometheus cannot reach their metrics.
