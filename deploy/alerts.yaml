# Prometheus alerting rules, for the series at /metrics on ratelimitd's admin listener.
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
      - alert: RateLimitReloadFailed
        expr: ratelimit_reload_failed == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its new {{ $labels.kind }} files"
          description: The old rules stay in force, but a restart would fail. `ratelimitd check` names the line.
