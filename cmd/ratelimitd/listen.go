package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/api"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/tracing"
)

const (
	unixScheme = "unix://"

	readTimeout = 10 * time.Second
	// writeTimeout outlasts a request held in a queue.
	writeTimeout   = api.MaxHold + 5*time.Second
	maxHeaderBytes = 64 << 10
)

// listen opens a TCP address or a Unix socket. Like loopback, a socket is open to all users; its directory can narrow that.
func listen(addr string) (net.Listener, error) {
	path, isUnix := strings.CutPrefix(addr, unixScheme)
	if !isUnix {
		return net.Listen("tcp", addr)
	}
	if isAbandoned(path) {
		_ = os.Remove(path) // or Listen says why not
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	return listener, os.Chmod(path, 0o666)
}

// isAbandoned reports whether path is a socket that a killed process left behind.
func isAbandoned(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// serveHTTP listens on the address of a flag until the service stops, then drains. It returns the URL.
func (s *service) serveHTTP(flag, addr string, tlsConfig *tls.Config, handler http.Handler) (string, error) {
	listener, err := listen(addr)
	if err != nil {
		return "", fmt.Errorf("--%s: %w", flag, err)
	}
	url := "http://" + listener.Addr().String()
	if tlsConfig != nil {
		listener, url = tls.NewListener(listener, tlsConfig), "https://"+listener.Addr().String()
	}
	server := &http.Server{
		Handler: s.seeingOff(handler), ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: 5 * time.Minute,
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	s.Go(func() error {
		if err := server.Serve(listener); s.ctx.Err() == nil {
			return err
		}
		return nil
	})
	s.Go(func() error {
		<-s.ctx.Done()
		return s.drain(server, listener)
	})
	s.log.Info("serving", flag, url)
	return url, nil
}

func (c *serveCmd) serveGRPC(s *service, rls *envoy.Service, tracer *tracing.Tracer) error {
	tlsConfig, err := tlsFiles{c.GRPCTLSCert, c.GRPCTLSKey, c.GRPCClientCA}.forServer(s)
	if err != nil {
		return err
	}
	listener, err := listen(c.GRPCListen)
	if err != nil {
		return fmt.Errorf("--grpc-listen: %w", err)
	}
	opts := envoy.GRPCOptions{TLS: tlsConfig, Token: c.Token, MaxConnectionAge: c.GRPCMaxConnectionAge}
	if tracer != nil {
		opts.Interceptors = append(opts.Interceptors, tracer.Intercept)
	}
	server := rls.NewGRPCServer(s.ctx, opts)
	s.Go(func() error {
		if err := server.Serve(listener); s.ctx.Err() == nil {
			return err
		}
		return nil
	})
	s.Go(func() error {
		<-s.ctx.Done()
		defer time.AfterFunc(answerTime, server.Stop).Stop() // calls are short, and a health watch never ends
		server.GracefulStop()
		return nil
	})
	s.log.Info("serving", "grpc-listen", listener.Addr().String())
	return nil
}
