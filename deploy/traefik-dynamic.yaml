# Dynamic configuration, for Traefik's file provider.
http:
  routers:
    site:
      rule: PathPrefix(`/`)
      middlewares: [ratelimit]
      service: backend
  middlewares:
    ratelimit:
      forwardAuth:
        address: http://ratelimitd-1:8080/v1/auth
  services:
    backend:
      loadBalancer:
        servers:
          - url: http://backend:80
