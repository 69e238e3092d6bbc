package envoy

import (
	"context"
	"crypto/tls"
	"net/http"
	"strings"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/web"
)

const (
	maxMessage = 1 << 20
	// workers are goroutines kept for calls, whose stacks have grown already. More start when all are busy.
	workers     = 256
	healthEvery = 50 * time.Millisecond
)

// GRPCOptions configures the gRPC server.
type GRPCOptions struct {
	TLS              *tls.Config // nil for plaintext
	Token            string
	MaxConnectionAge time.Duration
	Interceptors     []grpc.UnaryServerInterceptor
}

// NewGRPCServer returns a server with s, health and reflection. Its health follows s.Ready until ctx ends.
func (s *Service) NewGRPCServer(ctx context.Context, o GRPCOptions) *grpc.Server {
	opts := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessage), grpc.NumStreamWorkers(workers), grpc.ChainUnaryInterceptor(o.Interceptors...),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: o.MaxConnectionAge, MaxConnectionAgeGrace: time.Minute}),
	}
	if o.TLS != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(o.TLS)))
	}
	if o.Token != "" {
		opts = append(opts, grpc.UnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			if info.Server == s && !web.Authorized(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ","), o.Token) {
				return nil, status.Error(codes.Unauthenticated, `send the token as "authorization: Bearer TOKEN"`)
			}
			return handler(ctx, req)
		}))
	}
	server, checks := grpc.NewServer(opts...), health.NewServer()
	s.reportHealth(checks)
	go func() {
		for ticks := time.Tick(healthEvery); ctx.Err() == nil; <-ticks {
			s.reportHealth(checks)
		}
	}()
	rlsv3.RegisterRateLimitServiceServer(server, s)
	healthpb.RegisterHealthServer(server, checks)
	reflection.Register(server)
	return server
}

func (s *Service) reportHealth(checks *health.Server) {
	state := healthpb.HealthCheckResponse_NOT_SERVING
	if s.Ready() == nil {
		state = healthpb.HealthCheckResponse_SERVING
	}
	for _, name := range []string{"", "ratelimit", rlsv3.RateLimitService_ServiceDesc.ServiceName} { // the second is the other service's
		checks.SetServingStatus(name, state)
	}
}

// Mount adds /json and /healthcheck.
func (s *Service) Mount(mux *http.ServeMux, token string) {
	mux.Handle("POST /json", web.Guard(token, web.Handler(s.serveJSON)))
	mux.Handle("GET /healthcheck", web.Readiness(s.Ready, "OK"))
}

func (s *Service) serveJSON(w http.ResponseWriter, r *http.Request) error {
	body, err := web.Body(w, r)
	if err != nil {
		return err
	}
	req := new(rlsv3.RateLimitRequest)
	if err := protojson.Unmarshal(body, req); err != nil {
		return web.Errorf(http.StatusBadRequest, "%v", err)
	}
	resp, err := s.ShouldRateLimit(r.Context(), req)
	if problem := status.Convert(err); problem.Code() == codes.InvalidArgument {
		return web.Errorf(http.StatusBadRequest, "%s", problem.Message())
	} else if err != nil {
		return web.Errorf(http.StatusServiceUnavailable, "%s", problem.Message())
	}
	if body, err = protojson.Marshal(resp); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	if resp.GetOverallCode() == rlsv3.RateLimitResponse_OVER_LIMIT {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body)
	return nil
}
