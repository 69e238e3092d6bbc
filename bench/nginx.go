package main

import (
	"fmt"
	"net/http/httptest"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// nginxFile asks ratelimitd about each request to /limited, as deploy/nginx.conf does, and about none to /open.
const nginxFile = `daemon off; master_process off; pid %[1]s/pid; error_log stderr; events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
  upstream ratelimitd { server %[3]s; keepalive 256; keepalive_requests 1000000000; }
  server {
    listen %[2]s;
    location = /open { empty_gif; }
    location = /limited { auth_request /ask; empty_gif; }
    location = /ask {
      internal; proxy_pass http://ratelimitd/v1/auth/nginx; proxy_http_version 1.1; proxy_pass_request_body off;
      proxy_set_header Connection ""; proxy_set_header Content-Length ""; proxy_set_header X-Forwarded-For $remote_addr;
    }
  }
}`

func forwardAuth(s *session) {
	r, dir := s.single(), s.TempDir()
	policy := redistest.WriteFile(s, dir, "policy.yaml", "limits: [{name: api, key: [header.user], count: 10000, period: 1d}]")
	our := startOurs(s, "--redis", "redis://"+r.addr, "--policy", policy)
	idle := httptest.NewServer(nothing)
	s.Cleanup(idle.Close)
	nginxBefore := func(upstream string) string {
		addr, dir := redistest.FreeAddr(s), s.TempDir()
		redistest.StartProcess(s, addr, nil, "nginx", "-e", "stderr", "-c", redistest.WriteFile(s, dir, "nginx.conf", fmt.Sprintf(nginxFile, dir, addr, upstream)))
		return addr
	}
	get := func(addr, path string) decider {
		return s.httpCaller(addr, func(key string) string {
			return "GET " + path + " HTTP/1.1\r\nHost: bench\r\nUser: " + key + "\r\n\r\n"
		})
	}
	proxy := nginxBefore(our.http)
	s.race(r.unflushed(makeKeys(100_000, 0), 64), []contender{
		lone("ours, behind nginx", ours, get(proxy, "/limited")),
		lone("a handler that does nothing, behind nginx", reference, get(nginxBefore(idle.Listener.Addr().String()), "/limited")),
		lone("nginx alone", reference, get(proxy, "/open")),
		lone("ours, asked directly", ours, get(our.http, "/v1/auth/nginx")),
		lone("a handler that does nothing, asked directly", reference, get(idle.Listener.Addr().String(), "/")),
	})
}
