package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
)

const redisDialTimeout = 5 * time.Second

// tlsFiles names a certificate, its key and an authority. Any may be "".
type tlsFiles struct{ cert, key, authority string }

// identity is what they hold.
type identity struct {
	certificates []tls.Certificate
	authority    []byte
}

// watch keeps the files' content up to date, so that a renewed certificate needs no restart.
func (f tlsFiles) watch(s *service) (*config.Source[identity], error) {
	if f == (tlsFiles{}) {
		return config.Open("tls", f.read, f.parse, s.log)
	}
	return watch(s, "tls", f.read, f.parse)
}

func (f tlsFiles) read() (files []config.File, err error) {
	files = make([]config.File, 3)
	for i, name := range []string{f.cert, f.key, f.authority} {
		if name != "" && err == nil {
			files[i], err = config.ReadFile(name)
		}
	}
	return files, err
}

func (f tlsFiles) parse(files []config.File) (*identity, error) {
	id := &identity{authority: []byte(files[2].Text)}
	if f.authority != "" && !x509.NewCertPool().AppendCertsFromPEM(id.authority) {
		return nil, fmt.Errorf("%s holds no certificate", f.authority)
	}
	if f.cert != "" {
		cert, err := tls.X509KeyPair([]byte(files[0].Text), []byte(files[1].Text))
		if err != nil {
			return nil, fmt.Errorf("loading %s and %s: %w", f.cert, f.key, err)
		}
		id.certificates = []tls.Certificate{cert}
	}
	return id, nil
}

// forServer returns nil if there is no certificate. With an authority, clients need a certificate from it.
func (f tlsFiles) forServer(s *service) (*tls.Config, error) {
	if f.cert == "" {
		return nil, nil
	}
	source, err := f.watch(s)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		id := source.Rules()
		current := &tls.Config{Certificates: id.certificates}
		if f.authority != "" {
			current.ClientAuth, current.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
			current.ClientCAs.AppendCertsFromPEM(id.authority)
		}
		return current, nil
	}}, err
}

// dialFunc is go-redis's Dialer.
type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// redisDialer returns nil if the URL, which seed comes from, asks for no TLS. A node's
// certificate may bear its own name or, as managed services have it, the name in the URL.
func redisDialer(seed *tls.Config, source *config.Source[identity], anyName bool) dialFunc {
	if seed == nil {
		return nil
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		id, current := source.Rules(), seed.Clone()
		current.Certificates, current.InsecureSkipVerify = id.certificates, seed.InsecureSkipVerify || anyName
		if len(id.authority) > 0 {
			system, _ := x509.SystemCertPool() // an image may have none
			current.RootCAs = cmp.Or(system, x509.NewCertPool())
			current.RootCAs.AppendCertsFromPEM(id.authority)
		}
		dialAs := func(name string) (net.Conn, error) {
			named := current.Clone()
			named.ServerName = name
			return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: redisDialTimeout}, Config: named}).DialContext(ctx, network, addr)
		}
		conn, err := dialAs(seed.ServerName)
		if _, otherName := errors.AsType[x509.HostnameError](err); otherName {
			return dialAs("") // which stands for addr's host
		}
		return conn, err
	}
}
