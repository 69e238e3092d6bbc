package main

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

func TestAProxyOnAUnixSocketNamesItsClients(t *testing.T) {
	socket, admin := filepath.Join(t.TempDir(), "s"), redistest.FreeAddr(t)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}}
	ask := func(ip string) int {
		req, _ := http.NewRequest(http.MethodGet, "http://socket/v1/auth", nil)
		req.Header.Set("X-Forwarded-For", ip)
		resp, err := client.Do(req)
		if err != nil {
			return 0
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
	for range 2 { // the second finds the socket of the first, which was killed
		p := redistest.StartProcess(t, admin, servicetest.Env, servicetest.Program, "serve", "--listen", unixScheme+socket, "--admin-listen", admin,
			"--policy", servicetest.PolicyFile(t, "{name: a, key: [ip], count: 1, period: 1d}"))
		require.Eventually(t, func() bool { return ask("203.0.113.1") == 200 }, redistest.Patience, 20*time.Millisecond)
		assert.Equal(t, []int{429, 200}, []int{ask("203.0.113.1"), ask("203.0.113.2")})
		require.NoError(t, p.Process.Kill())
		require.Error(t, p.Wait())
	}
}

func TestARenewedCertificateIsServed(t *testing.T) {
	old, renewed := redistest.NewCertificate(t), redistest.NewCertificate(t)
	r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t),
		"--tls-cert", old.CertFile, "--tls-key", old.KeyFile, "--grpc-tls-cert", old.CertFile, "--grpc-tls-key", old.KeyFile)
	serves := func(cert redistest.Certificate) bool {
		for _, addr := range []string{r.Addr, r.GRPC} {
			conn, err := tls.Dial("tcp", addr, cert.Client)
			if err != nil {
				return false
			}
			_ = conn.Close()
		}
		return true
	}
	require.NoError(t, os.Rename(renewed.CertFile, old.CertFile))
	r.AwaitLog(t, "private key does not match")
	assert.True(t, serves(old), "half a renewal changes nothing")
	require.NoError(t, os.Rename(renewed.KeyFile, old.KeyFile))
	require.Eventually(t, func() bool { return serves(renewed) }, redistest.Patience, 50*time.Millisecond)
}

func TestEachRedisNodeMayHaveItsOwnNameOrTheSeeds(t *testing.T) {
	seedCert, otherCert := redistest.NewCertificate(t, "localhost"), redistest.NewCertificate(t, "elsewhere.example")
	for name, c := range map[string]struct {
		master   redistest.Certificate
		degraded string
	}{"own": {redistest.NewCertificate(t), "false"}, "seed's": {seedCert, "false"}, "neither": {otherCert, "true"}} {
		t.Run(name, func(t *testing.T) {
			var authorities []byte
			for _, file := range []string{seedCert.CertFile, c.master.CertFile} {
				pem, err := os.ReadFile(file)
				require.NoError(t, err)
				authorities = append(authorities, pem...)
			}
			ca := redistest.WriteFile(t, t.TempDir(), "ca.pem", string(authorities))
			_, masterAddr := redistest.StartTLS(t, c.master)
			sentinelAddr := redistest.StartTLSSentinel(t, seedCert, masterAddr, ca)
			_, port, _ := net.SplitHostPort(sentinelAddr)
			r := servicetest.Serve(t, "--redis", "rediss+sentinel://localhost:"+port+"?master_name="+redistest.SentinelName, "--redis-ca", ca, "--redis-timeout", "3s")
			assert.Contains(t, r.Allow(t, "alice").Body, `"degraded":`+c.degraded)
		})
	}
}
