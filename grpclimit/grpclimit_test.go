package grpclimit_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
)

var twoAnHour = ratelimit.MustLimit(ratelimit.Spec{Name: "test", Count: 2, Period: time.Hour})

func frozen() *ratelimit.Limiter {
	return ratelimit.New(local.New(&local.Options{Now: func() time.Time { return time.Unix(0, 0) }}))
}

func serve(t *testing.T, opt grpc.ServerOption) *grpc.ClientConn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(opt)
	healthpb.RegisterHealthServer(server, health.NewServer())
	work := healthpb.Health_ServiceDesc // under another name, so that it is limited
	work.ServiceName, work.Streams = "test.Work", nil
	work.Methods = []grpc.MethodDesc{{MethodName: "Check", Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := new(healthpb.HealthCheckRequest)
		if err := decode(req); err != nil {
			return nil, err
		}
		return intercept(ctx, req, &grpc.UnaryServerInfo{FullMethod: "/test.Work/Check"}, func(context.Context, any) (any, error) { return new(healthpb.HealthCheckResponse), nil })
	}}}
	server.RegisterService(&work, health.NewServer())
	reflection.Register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func check(ctx context.Context, conn *grpc.ClientConn) *status.Status {
	return status.Convert(conn.Invoke(ctx, "/test.Work/Check", &healthpb.HealthCheckRequest{Service: "abc"}, new(healthpb.HealthCheckResponse)))
}

func TestAPeerOverItsLimitStillGetsItsHealthChecked(t *testing.T) {
	conn := serve(t, grpc.UnaryInterceptor(grpclimit.UnaryServer(frozen(), nil, grpclimit.ByPeer(twoAnHour))))
	for _, want := range []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted} {
		assert.Equal(t, want, check(t.Context(), conn).Code())
		_, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		require.NoError(t, err)
	}
}

func TestShadowsExemptionsCostsAndSpellings(t *testing.T) {
	var wouldDeny atomic.Int64
	byLength := grpclimit.ByMetadata(ratelimit.MustLimit(ratelimit.Spec{Name: "bytes", Count: 10, Period: time.Hour}), "authorization").
		WithCost(func(_ context.Context, _ string, message any) int64 {
			return int64(len(message.(*healthpb.HealthCheckRequest).GetService()))
		})
	conn := serve(t, grpc.UnaryInterceptor(grpclimit.UnaryServer(frozen(), &grpclimit.Options{
		Exempt: func(ctx context.Context, _ string) bool {
			return len(metadata.ValueFromIncomingContext(ctx, "authorization")) == 0
		},
		Shadow:         []grpclimit.Rule{grpclimit.ByMethod(twoAnHour)},
		OnShadowDenied: func(context.Context, string, ratelimit.Decision) { wouldDeny.Add(1) },
	}, byLength)))
	for i, credentials := range []string{"Bearer k", "bearer k", "BEARER  k", "Bearer   k"} {
		assert.Equal(t, i < 3, check(metadata.AppendToOutgoingContext(t.Context(), "authorization", credentials), conn).Code() == codes.OK)
		assert.Equal(t, codes.OK, check(t.Context(), conn).Code())
	}
	assert.EqualValues(t, 2, wouldDeny.Load())
}

func TestAProxyCanNameTheClient(t *testing.T) {
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("x-forwarded-for", "203.0.113.7"))
	ctx = peer.NewContext(ctx, &peer.Peer{Addr: &net.UnixAddr{Name: "@", Net: "unix"}})
	assert.Equal(t, "203.0.113.7", grpclimit.ByPeer(twoAnHour, grpclimit.UnixSocket)(ctx, "").Key())
	assert.Empty(t, grpclimit.ByPeer(twoAnHour)(ctx, "").Key())
}

func TestADenialCarriesRetryInfo(t *testing.T) {
	conn := serve(t, grpc.UnaryInterceptor(grpclimit.UnaryServer(frozen(), nil, grpclimit.ByMetadata(twoAnHour, "user"))))
	for _, ctx := range []context.Context{t.Context(), metadata.AppendToOutgoingContext(t.Context(), "user", "alice")} {
		assert.Equal(t, codes.OK, check(ctx, conn).Code())
		assert.Equal(t, codes.OK, check(ctx, conn).Code())
		s := check(ctx, conn)
		require.Equal(t, codes.ResourceExhausted, s.Code())
		assert.Equal(t, 30*time.Minute, s.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
	}
}

func TestAnOutageIsUnavailable(t *testing.T) {
	link := new(redistest.Link)
	link.Down.Store(true)
	conn := serve(t, grpc.UnaryInterceptor(grpclimit.UnaryServer(ratelimit.New(link), nil, grpclimit.ByMethod(twoAnHour))))
	assert.Equal(t, codes.Unavailable, check(t.Context(), conn).Code())
}

func TestStreamsAreChargedOnceOrByTheMessage(t *testing.T) {
	for perMessage, want := range map[bool][]int{false: {5, 5, 0}, true: {2, 0, 0}} {
		conn := serve(t, grpc.StreamInterceptor(grpclimit.StreamServer(frozen(), &grpclimit.Options{PerMessage: perMessage}, grpclimit.ByPeer(twoAnHour))))
		answered := make([]int, 3)
		for i := range answered {
			stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
			require.NoError(t, err)
			for ; answered[i] < 5; answered[i]++ {
				_ = stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
				if _, err := stream.Recv(); err != nil {
					require.Equal(t, codes.ResourceExhausted, status.Code(err))
					break
				}
			}
		}
		assert.Equal(t, want, answered)
	}
}

func TestAClientWaitsForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim, start := ratelimit.New(local.New(nil)), time.Now()
		var sent []time.Duration
		call := func(ctx context.Context) error {
			return grpclimit.UnaryClient(lim, grpclimit.ByMethod(twoAnHour))(ctx, "/m", nil, nil, nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
				sent = append(sent, time.Since(start))
				return nil
			})
		}
		for range 3 {
			require.NoError(t, call(t.Context()))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.Equal(t, codes.ResourceExhausted, status.Code(call(ctx)))
		_, err := grpclimit.StreamClient(lim, grpclimit.ByMethod(twoAnHour))(t.Context(), nil, nil, "/m", func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
			sent = append(sent, time.Since(start))
			return nil, nil
		})
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{0, 0, 30 * time.Minute, time.Hour}, sent)
	})
}
