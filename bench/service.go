package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	envoyFile = "domain: api\ndescriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 10000}}]\n"
	// idleEnv makes this program a gRPC server that does nothing, at the address that it holds.
	idleEnv = "BENCH_IDLE_GRPC"
)

func post(path, body string) string {
	return "POST " + path + " HTTP/1.1\r\nHost: bench\r\nContent-Length: " + strconv.Itoa(len(body)) + "\r\n\r\n" + body
}

func (s *session) allowCaller(d *daemon) decider {
	return s.httpCaller(d.http, func(key string) string {
		return post("/v1/allow", `{"attributes":{"user":"`+key+`","ip":"192.0.2.1"}}`)
	})
}

func (s *session) jsonCaller(d *daemon) decider {
	return s.httpCaller(d.http, func(key string) string {
		return post("/json", `{"domain":"api","descriptors":[{"entries":[{"key":"user","value":"`+key+`"}]}]}`)
	})
}

func dialRLS(t redistest.TB, addr string) rlsv3.RateLimitServiceClient {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return rlsv3.NewRateLimitServiceClient(conn)
}

func (s *session) grpcCaller(addr string) decider {
	client := dialRLS(s, addr)
	return func(key string) (bool, error) { return askRLS(ctx, client, key) }
}

func askRLS(ctx context.Context, client rlsv3.RateLimitServiceClient, key string) (allowed bool, err error) {
	resp, err := client.ShouldRateLimit(ctx, &rlsv3.RateLimitRequest{Domain: "api", Descriptors: []*commonv3.RateLimitDescriptor{
		{Entries: []*commonv3.RateLimitDescriptor_Entry{{Key: "user", Value: key}}},
	}})
	return resp.GetOverallCode() == rlsv3.RateLimitResponse_OK, err
}

// policyFile writes a policy whose overrides are a mix of exact values, wildcards and ranges.
func (s *session) policyFile(overrides int) string {
	var text strings.Builder
	text.WriteString("limits:\n- name: api\n  key: [user]\n  count: 10000\n  period: 1d\n  overrides:\n")
	for i := range overrides {
		match := []string{fmt.Sprintf(`user: "user:%d"`, i), fmt.Sprintf(`user: "team%d-*"`, i), fmt.Sprintf("ip: 10.%d.%d.0/24", i/256, i%256)}[i%3]
		fmt.Fprintf(&text, "  - {match: {%s}, count: %d}\n", match, 10_000+i)
	}
	return redistest.WriteFile(s, s.TempDir(), "policy.yaml", text.String())
}

// services starts both on one Redis.
func (r *rig) services(overrides int) (our, plain, pipelined *daemon) {
	dir := writeEnvoyFiles(r, envoyFile)
	return startOurs(r, "--redis", "redis://"+r.addr, "--policy", r.policyFile(overrides), "--envoy-config", dir),
		startEnvoys(r, r.addr, dir, "REDIS_POOL_SIZE=64"),
		startEnvoys(r, r.addr, dir, "REDIS_POOL_SIZE=1", "REDIS_PIPELINE_WINDOW=150us")
}

func serviceRows() (rows []row) {
	for _, callers := range []int{64, 256} {
		rows = append(rows, row{fmt.Sprint("service-http-", callers), fmt.Sprintf("ratelimitd on Redis, 100,000 keys, %d connections", callers), func(s *session) {
			r := s.single()
			our, plain, pipelined := r.services(10)
			large := startOurs(r, "--redis", "redis://"+r.addr, "--policy", r.policyFile(10_000))
			s.race(r.unflushed(makeKeys(100_000, 0), callers), []contender{
				lone("ours, /v1/allow", ours, s.allowCaller(our)),
				lone("ours, 10,000 overrides", ours, s.allowCaller(large)),
				lone("ours, /json", ours, s.jsonCaller(our)),
				lone("envoyproxy /json", peer, s.jsonCaller(plain)),
				lone("envoyproxy /json, pipelined", peer, s.jsonCaller(pipelined)),
			})
		}}, row{fmt.Sprint("service-grpc-", callers), fmt.Sprintf("Envoy's protocol on Redis, 100,000 keys, %d concurrent calls", callers), func(s *session) {
			r, idle := s.single(), redistest.FreeAddr(s)
			our, plain, pipelined := r.services(0)
			redistest.StartProcess(s, idle, []string{idleEnv + "=" + idle}, os.Args[0])
			s.race(r.unflushed(makeKeys(100_000, 0), callers), []contender{
				lone("ours", ours, s.grpcCaller(our.grpc)),
				lone("envoyproxy", peer, s.grpcCaller(plain.grpc)),
				lone("envoyproxy, pipelined", peer, s.grpcCaller(pipelined.grpc)),
				lone("a handler that does nothing", reference, s.grpcCaller(idle)),
			})
		}})
	}
	return append(rows,
		row{"service-nginx", "forward auth on Redis, 100,000 keys, 64 connections", forwardAuth},
		row{"service-admin", "/v1/allow on Redis, 100,000 keys, 64 connections", operatorsTools},
		row{"service-spike", "two replicas, 2,000 connections, a quarter of the calls on one key", spike},
	)
}

type idleService struct {
	rlsv3.UnimplementedRateLimitServiceServer
}

func (idleService) ShouldRateLimit(context.Context, *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, nil
}

func serveIdle(addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	rlsv3.RegisterRateLimitServiceServer(server, idleService{})
	return server.Serve(listener)
}
