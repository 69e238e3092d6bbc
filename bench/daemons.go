package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	ourDaemon   = "github.com/ratelimit/ratelimit/cmd/ratelimitd"
	envoyDaemon = "github.com/envoyproxy/ratelimit/src/service_cmd"
)

// daemon is a running rate limit service.
type daemon struct {
	*redistest.Process
	http, grpc, admin string
}

// tool builds one of go.mod's tools, and returns its path.
func tool(t redistest.TB, pkg string) string {
	cmd := exec.Command("go", "tool", "-n", pkg)
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(path))
}

func newDaemon(t redistest.TB) *daemon {
	return &daemon{http: redistest.FreeAddr(t), grpc: redistest.FreeAddr(t), admin: redistest.FreeAddr(t)}
}

func startOurs(t redistest.TB, args ...string) *daemon {
	d := newDaemon(t)
	args = append([]string{"serve", "--listen", d.http, "--grpc-listen", d.grpc, "--admin-listen", d.admin}, args...)
	d.Process = redistest.StartProcess(t, d.http, nil, tool(t, ourDaemon), args...)
	return d
}

// writeEnvoyFiles returns a directory that both services can read.
func writeEnvoyFiles(t redistest.TB, files ...string) string {
	dir := filepath.Join(t.TempDir(), "ratelimit", "config")
	for i, text := range files {
		redistest.WriteFile(t, dir, fmt.Sprint("domain", i, ".yaml"), text)
	}
	return dir
}

// startEnvoys runs envoyproxy/ratelimit.
func startEnvoys(t redistest.TB, redis, dir string, env ...string) *daemon {
	return startFromEnv(t, tool(t, envoyDaemon), redis, dir, env...)
}

// startFromEnv runs a program that takes envoyproxy/ratelimit's variables, kept to loopback.
func startFromEnv(t redistest.TB, program, redis, dir string, env ...string) *daemon {
	d := newDaemon(t)
	port := func(addr string) string { return addr[strings.Index(addr, ":")+1:] }
	d.Process = redistest.StartProcess(t, d.http, append(env,
		"HOST=127.0.0.1", "GRPC_HOST=127.0.0.1", "DEBUG_HOST=127.0.0.1", "USE_STATSD=false", "DISABLE_STATS=true",
		"PORT="+port(d.http), "GRPC_PORT="+port(d.grpc), "DEBUG_PORT="+port(d.admin),
		"REDIS_SOCKET_TYPE=tcp", "REDIS_URL="+redis, "RUNTIME_ROOT="+filepath.Dir(filepath.Dir(dir)), "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false",
	), program)
	return d
}

// memory returns a field of the process's status, such as VmRSS, in megabytes. It needs Linux.
func (d *daemon) memory(t redistest.TB, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.Process.Process.Pid))
	require.NoError(t, err)
	kibibytes, err := strconv.ParseFloat(regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(string(status))[1], 64)
	require.NoError(t, err)
	return kibibytes * 1024 / 1e6
}
