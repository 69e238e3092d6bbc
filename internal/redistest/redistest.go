// Package redistest starts Redis and other servers on loopback for tests and benchmarks, and stops them afterwards.
package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
)

// Patience is a timeout that no healthy run reaches, however noisy the machine.
const Patience = 30 * time.Second

// TB is the part of [testing.TB] that a benchmark program can provide too.
type TB interface {
	require.TestingT
	Helper()
	Cleanup(func())
	TempDir() string
	Skipf(format string, args ...any)
}

func init() { logging.Disable() } // go-redis reports every failed dial on stderr

// Program returns the path of a program on PATH. Without it the test is skipped, or
// fails if RATELIMIT_REQUIRE_SERVERS is set.
func Program(t TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		require.Empty(t, os.Getenv("RATELIMIT_REQUIRE_SERVERS"), "%s is not on PATH", name)
		t.Skipf("skipped: %s is not on PATH", name)
	}
	return path
}

var portsTried atomic.Int32

// FreeAddr returns a loopback address that nothing listens on. Its port is below those that
// the kernel hands out, so that a stopped server finds it free again.
func FreeAddr(t TB) string {
	t.Helper()
	for range 1000 {
		port := 10_000 + (os.Getpid()%97*103+int(portsTried.Add(1)))%10_000
		if l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			require.NoError(t, l.Close())
			return l.Addr().String()
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// Client returns a client with default options, closed when the test ends.
func Client(t TB, addr string) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// OnBoth runs test against miniredis and against a real server.
func OnBoth(t *testing.T, test func(t *testing.T, addr string)) {
	t.Run("miniredis", func(t *testing.T) { test(t, miniredis.RunT(t).Addr()) })
	t.Run("redis", func(t *testing.T) { test(t, Start(t).Addr) })
}

// Server is a redis-server process that saves nothing unless it is told to.
type Server struct {
	Addr string

	t      TB
	config string
	flags  []string
	cmd    *exec.Cmd
}

// Start starts a server with extra lines of configuration, and waits until it answers.
func Start(t TB, config ...string) *Server {
	t.Helper()
	s := Prepare(t, config...)
	s.Start()
	return s
}

// Prepare returns a server that is not yet running.
func Prepare(t TB, config ...string) *Server {
	t.Helper()
	Program(t, "redis-server")
	dir := t.TempDir()
	s := &Server{Addr: FreeAddr(t), t: t, config: filepath.Join(dir, "redis.conf")}
	var text strings.Builder
	fmt.Fprintf(&text, "bind 127.0.0.1\nport %s\ndir %q\nsave \"\"\n", s.Port(), dir)
	for _, line := range config {
		text.WriteString(line + "\n")
	}
	require.NoError(t, os.WriteFile(s.config, []byte(text.String()), 0o600))
	t.Cleanup(s.Kill)
	return s
}

// Port returns the port of Addr.
func (s *Server) Port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

// Start starts the server, with whatever it last saved, and waits until it accepts connections.
func (s *Server) Start() {
	s.t.Helper()
	s.cmd = exec.Command("redis-server", append([]string{s.config}, s.flags...)...)
	require.NoError(s.t, s.cmd.Start())
	require.True(s.t, listens(s.Addr), "redis-server does not listen on %s", s.Addr)
}

// listens waits until addr accepts connections.
func listens(addr string) bool {
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			return conn.Close() == nil
		}
	}
	return false
}

// Kill ends the server as kill -9 does.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Freeze stops the process, leaving its sockets open.
func (s *Server) Freeze() { require.NoError(s.t, s.cmd.Process.Signal(syscall.SIGSTOP)) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { require.NoError(s.t, s.cmd.Process.Signal(syscall.SIGCONT)) }

// Do runs a command that must succeed, and returns its reply as text.
func (s *Server) Do(args ...any) string {
	s.t.Helper()
	c := redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2})
	defer c.Close()
	reply, err := c.Do(context.Background(), args...).Result()
	require.NoError(s.t, err)
	return fmt.Sprint(reply)
}

// DocumentedUser returns the ACL SETUSER command that a page of the docs gives.
func DocumentedUser(t TB, page string) (command []any) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for word := range strings.FieldsSeq(regexp.MustCompile("ACL SETUSER.*").FindString(string(text))) {
		command = append(command, word)
	}
	return command
}
