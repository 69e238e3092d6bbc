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
      - alert: RateLimitRefusing
        expr: sum by (job) (rate(ratelimit_decisions_total{outcome=~"unavailable|error"}[5m])) / sum by (job) (rate(ratelimit_decisions_total[5m])) > 0.01
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of claims cannot be decided"
          description: Redis is too busy, or it is down and the fallback is deny_all. The log gives the cause.
      - alert: RateLimitSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(ratelimit_store_duration_seconds_bucket[5m]))) > 0.05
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
        expr: absent(ratelimit_degraded)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica can be scraped
          description: Either all are down, or Prometheus cannot reach their metrics.
