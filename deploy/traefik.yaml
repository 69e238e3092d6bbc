# Static configuration. Lines that start with "# (cdn)" are an option: delete that prefix, here and in the other file.
entryPoints:
  web:
    address: ":8000"
    # Give the CDN's ranges to ratelimitd's --trusted-proxies too.
    # (cdn) forwardedHeaders: {trustedIPs: [192.0.2.0/24]}
  # forwardAuth takes one address, so it asks Traefik itself, which picks a replica.
  # Keep 127.0.0.1 in ratelimitd's --trusted-proxies: this hop adds it to X-Forwarded-For.
  limiter:
    address: 127.0.0.1:8001
    forwardedHeaders: {trustedIPs: [127.0.0.1]}
ping:
  manualRouting: true
providers:
  file:
    filename: /etc/traefik/traefik-dynamic.yaml
