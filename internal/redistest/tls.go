package redistest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"github.com/stretchr/testify/require"
)

// Certificate is a self-signed certificate.
type Certificate struct {
	CertFile, KeyFile string
	// Client trusts it.
	Client *tls.Config
}

// NewCertificate makes a certificate and writes its files. With no names, it is for 127.0.0.1.
func NewCertificate(t TB, names ...string) Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, DNSNames: names, NotAfter: time.Now().Add(time.Hour)}
	if len(names) == 0 {
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	certText, keyText := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	roots, dir := x509.NewCertPool(), t.TempDir()
	roots.AppendCertsFromPEM(certText)
	return Certificate{WriteFile(t, dir, "cert.pem", string(certText)), WriteFile(t, dir, "key.pem", string(keyText)), &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}}
}

// StartTLS starts a server that also listens for TLS, and returns that address too.
func StartTLS(t TB, cert Certificate, config ...string) (_ *Server, tlsAddr string) {
	tlsAddr = FreeAddr(t)
	_, port, _ := net.SplitHostPort(tlsAddr)
	return Start(t, append(config, "tls-port "+port, "tls-cert-file "+cert.CertFile, "tls-key-file "+cert.KeyFile, "tls-auth-clients no")...), tlsAddr
}

// StartTLSSentinel starts a sentinel that watches a master over TLS, and returns its own TLS address.
func StartTLSSentinel(t TB, cert Certificate, masterAddr, authorityFile string) (tlsAddr string) {
	tlsAddr = FreeAddr(t)
	_, port, _ := net.SplitHostPort(tlsAddr)
	_, masterPort, _ := net.SplitHostPort(masterAddr)
	s := Prepare(t, "tls-port "+port, "tls-cert-file "+cert.CertFile, "tls-key-file "+cert.KeyFile, "tls-ca-cert-file "+authorityFile,
		"tls-auth-clients no", "tls-replication yes", "sentinel monitor "+SentinelName+" 127.0.0.1 "+masterPort+" 1")
	s.flags = []string{"--sentinel"}
	s.Start()
	return tlsAddr
}
