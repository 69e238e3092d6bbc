# docker compose up -d && go run ./cmd/demo -redis redis://127.0.0.1:6379
services:
  redis:
    image: redis:8-alpine
    command: [redis-server, --save, "", --maxmemory-policy, noeviction]
    ports:
      - 127.0.0.1:6379:6379
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
