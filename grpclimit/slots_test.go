package grpclimit_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

var oneSlot = ratelimit.MustLimit(ratelimit.Spec{Name: "slot", Algorithm: ratelimit.Concurrency, Count: 1, Period: time.Minute}).For("")

func takeSlot(context.Context, string) ratelimit.Claim { return oneSlot }

func awaitSlots(t *testing.T, lim *ratelimit.Limiter, want int64) {
	t.Helper()
	require.Eventually(t, func() bool {
		d, _ := lim.Peek(t.Context(), oneSlot)
		return d.Used == want
	}, redistest.Patience, time.Millisecond)
}

func TestACallHoldsItsSlotThroughAPanic(t *testing.T) {
	lim := frozen()
	assert.Panics(t, func() {
		_, _ = grpclimit.UnaryServer(lim, nil, takeSlot)(t.Context(), nil, new(grpc.UnaryServerInfo), func(context.Context, any) (any, error) {
			awaitSlots(t, lim, 1)
			panic("in the handler")
		})
	})
	awaitSlots(t, lim, 0)
}

func TestAStreamHoldsOneSlotOnEachSideUntilItEnds(t *testing.T) {
	for _, perMessage := range []bool{false, true} {
		server, client := frozen(), frozen()
		conn := serve(t, grpc.StreamInterceptor(grpclimit.StreamServer(server, &grpclimit.Options{PerMessage: perMessage}, takeSlot)))
		desc, method := &reflectionpb.ServerReflection_ServiceDesc.Streams[0], reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName
		ctx, hangUp := context.WithCancel(t.Context())
		stream, err := grpclimit.StreamClient(client, takeSlot)(ctx, desc, conn, method, grpc.NewClientStream)
		require.NoError(t, err)
		for range 3 {
			require.NoError(t, stream.SendMsg(&reflectionpb.ServerReflectionRequest{MessageRequest: new(reflectionpb.ServerReflectionRequest_ListServices)}))
			require.NoError(t, stream.RecvMsg(new(reflectionpb.ServerReflectionResponse)))
		}
		awaitSlots(t, client, 1)
		second, err := conn.NewStream(ctx, desc, method)
		require.NoError(t, err)
		assert.Equal(t, codes.ResourceExhausted, status.Code(second.RecvMsg(new(reflectionpb.ServerReflectionResponse))))
		hangUp()
		awaitSlots(t, server, 0)
		awaitSlots(t, client, 0)
	}
}

func TestACostForEachMessageIsNotAskedOfTheStream(t *testing.T) {
	rule := grpclimit.ByMethod(twoAnHour).WithCost(func(_ context.Context, _ string, message any) int64 {
		assert.NotNil(t, message)
		return 1
	})
	conn := serve(t, grpc.StreamInterceptor(grpclimit.StreamServer(frozen(), &grpclimit.Options{PerMessage: true}, rule, takeSlot)))
	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: new(reflectionpb.ServerReflectionRequest_ListServices)}))
	_, err = stream.Recv()
	assert.NoError(t, err)
}
