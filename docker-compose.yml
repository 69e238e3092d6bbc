# For the demo:    docker compose up -d redis && go run ./cmd/demo -redis redis://127.0.0.1:6379
# For the service: docker compose up -d, then curl -i http://127.0.0.1:8000/
services:
  redis:
    image: redis:8-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - redis-data:/data
    ports:
      - 127.0.0.1:6379:6379

  ratelimitd-1: &replica
    build: .
    environment:
      RATELIMITD_POLICY: /etc/ratelimitd/policy.yaml
      RATELIMITD_REDIS: redis://redis:6379
      RATELIMITD_INSTANCES: "2"
      RATELIMITD_TRUSTED_PROXIES: 172.28.0.0/24
    volumes:
      - ./deploy:/etc/ratelimitd:ro
    depends_on: [redis]

  ratelimitd-2: *replica

  proxy:
    image: nginx:stable-alpine
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    ports:
      - 127.0.0.1:8000:8000
    depends_on: [ratelimitd-1, ratelimitd-2, backend]

  backend:
    image: traefik/whoami

volumes:
  redis-data:

networks:
  default:
    ipam:
      config:
        - subnet: 172.28.0.0/24
