package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

func TestAfterSIGTERMAReplicaIsUnreadyButStillServes(t *testing.T) {
	r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t), "--policy", servicetest.PolicyFile(t, "{name: pace, algorithm: leaky_bucket, count: 1, period: 24990ms, burst: 5}"))
	conn := dial(t, r.GRPC, insecure.NewCredentials())
	require.NoError(t, r.Process.Process.Signal(syscall.SIGTERM))
	require.Eventually(t, func() bool {
		health, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		return err == nil && health.GetStatus() == healthpb.HealthCheckResponse_NOT_SERVING
	}, redistest.Patience, 20*time.Millisecond)

	assert.Contains(t, servicetest.Fetch(t, r.Addr+"/readyz", "").Body, `"code":503,"message":"this replica is stopping"`)
	resp, err := http.Get("http://" + r.Addr + "/healthz")
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, 200, resp.StatusCode)
	assert.True(t, resp.Close, "clients are asked to reconnect")
	_, err = rlsv3.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), envoyRequest)
	require.NoError(t, err)

	time.Sleep(2 * time.Second)
	assert.Equal(t, 200, servicetest.Fetch(t, r.Addr+"/v1/auth", "").Status)
	assert.Equal(t, 429, servicetest.Fetch(t, r.Addr+"/v1/auth", "").Status, "no hold may outlast the replica")
	assert.NoError(t, r.Wait())
}

func TestSIGTERMLetsAHeldRequestFinishAndCtrlCDoesNot(t *testing.T) {
	for signal, period := range map[os.Signal]string{syscall.SIGTERM: "3s", os.Interrupt: "24s"} {
		r := servicetest.Serve(t, "--shutdown-delay", "0s", "--policy", servicetest.PolicyFile(t, "{name: pace, algorithm: leaky_bucket, count: 1, burst: 5, period: "+period+"}"))
		assert.Equal(t, 200, servicetest.Fetch(t, r.Addr+"/v1/auth", "").Status)
		passed := make(chan bool)
		go func() {
			resp, err := http.Post("http://"+r.Addr+"/v1/auth", "", nil)
			passed <- err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
		}()
		r.Await(t, "/metrics", `outcome="allowed"} 2`)
		require.NoError(t, r.Process.Process.Signal(signal))
		assert.Equal(t, signal == syscall.SIGTERM, <-passed)
		assert.NoError(t, r.Wait())
	}
}

func TestAReplicaPaysWhatItOwesBeforeItEnds(t *testing.T) {
	redis, file := redistest.Start(t), servicetest.PolicyFile(t, perUser)
	relay := redistest.StartRelay(t, redis.Addr)
	r := servicetest.Serve(t, "--policy", file, "--redis", "redis://"+relay.Addr, "--shutdown-delay", "0s")
	r.Await(t, "/v1/status", `"replicas":1`)
	relay.Down.Store(true)
	r.Await(t, "/metrics", "\nratelimit_degraded 1")
	assert.Equal(t, 20, admitted(t, r, "alice"))

	require.NoError(t, r.Process.Process.Signal(syscall.SIGTERM))
	r.AwaitLog(t, "Redis has not been told")
	time.Sleep(3 * time.Second) // longer than the store itself would wait
	relay.Down.Store(false)
	require.NoError(t, r.Wait())
	next := servicetest.ServeOn(t, redis, "--policy", file)
	assert.Contains(t, servicetest.Fetch(t, next.Admin+"/v1/lookup", "{"+alice+"}").Body, `"used":20,`)
	next.Await(t, "/v1/status", "[20,0,0,0]")
}

func TestAConnectionAcceptedAtTheLastMomentIsServed(t *testing.T) {
	servedLast := func() bool {
		r := servicetest.Serve(t, "--shutdown-delay", "0s")
		conn, err := net.Dial("tcp", r.Addr)
		require.NoError(t, err)
		defer conn.Close()
		r.Allow(t, "bob") // so the first has been accepted
		require.NoError(t, r.Process.Process.Signal(syscall.SIGTERM))
		for other, err := net.Dial("tcp", r.Addr); err == nil; other, err = net.Dial("tcp", r.Addr) {
			_ = other.Close()
			time.Sleep(time.Millisecond)
		}
		_, _ = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
		answer, _ := io.ReadAll(conn)
		return strings.HasPrefix(string(answer), "HTTP/1.1 200")
	}
	for tries := 1; !servedLast(); tries++ {
		require.Less(t, tries, 3, "a noisy machine may take too long, but not each time")
	}
}
