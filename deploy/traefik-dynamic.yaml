# Dynamic configuration. Lines that start with "# (cdn)" or "# (fail open)" are options: delete that prefix to use one.
http:
  routers:
    site:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      middlewares:
        # (cdn) - drop-claims
        - ratelimit
      service: backend
    limiter:
      entryPoints: [limiter]
      rule: PathPrefix(`/`)
      middlewares:
        # (fail open) - fail-open
        - next-replica
      service: ratelimitd
  middlewares:
    # A CDN passes these on from the client, and Traefik would believe them. The backend still gets Host.
    drop-claims:
      headers:
        customRequestHeaders: {X-Forwarded-Uri: "", X-Forwarded-Method: "", X-Forwarded-Host: ""}
    ratelimit:
      forwardAuth:
        address: http://127.0.0.1:8001/v1/auth
        # (cdn) trustForwardHeader: true
    next-replica:
      # Other requests move the rotation on, so a retry may pick the stopped replica again.
      retry: {attempts: 40, timeout: 2s, status: ["502", "504"]}
    fail-open:
      errors: {status: ["502", "504"], statusRewrites: {"502": 200, "504": 200}, service: ping@internal}
  serversTransports:
    impatient:
      # A little over the longest hold. Without leaky buckets, 1s passes over a hung replica sooner.
      forwardingTimeouts: {dialTimeout: 1s, responseHeaderTimeout: 27s}
  services:
    ratelimitd:
      loadBalancer:
        serversTransport: impatient
        servers:
          - url: http://ratelimitd-1:8080
          - url: http://ratelimitd-2:8080
    backend:
      loadBalancer:
        servers:
          - url: http://backend:80
