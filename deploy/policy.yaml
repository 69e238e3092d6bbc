limits:
  - name: per-ip
    key: [ip]
    count: 20
    period: 1m

  - name: login
    match: {path: /login, method: POST}
    key: [ip]
    algorithm: sliding_log
    count: 5
    period: 15m
