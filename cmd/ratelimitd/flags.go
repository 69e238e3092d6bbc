package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/admin"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/clientip"
)

type serveCmd struct {
	Policy      string `placeholder:"FILE" help:"The policy. It reloads on change and on SIGHUP. Without it or --envoy-config, a small built-in one is served."`
	EnvoyConfig string `placeholder:"DIR" help:"Serve Envoy's rate limit protocol from the files of envoyproxy/ratelimit."`

	EnvoyMergeDomains  bool `help:"Let several of those files add to one domain."`
	EnvoyShadow        bool `help:"Count and report Envoy's requests, but deny none."`
	EnvoyCalendarMonth bool `help:"Take the unit month for the calendar's, in UTC, and not for 30 days."`

	Redis        string        `group:"Redis" placeholder:"URL" help:"redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://. Without it, limits are kept in memory."`
	RedisPrefix  string        `group:"Redis" default:"rl:" help:"Starts every key."`
	RedisCA      string        `group:"Redis" name:"redis-ca" placeholder:"FILE" help:"An authority to trust for rediss://, besides the system's."`
	RedisTLSCert string        `group:"Redis" name:"redis-tls-cert" placeholder:"FILE" and:"redis-tls" help:"A client certificate for rediss://."`
	RedisTLSKey  string        `group:"Redis" name:"redis-tls-key" placeholder:"FILE" and:"redis-tls" help:"Its key."`
	RedisTimeout time.Duration `group:"Redis" default:"100ms" help:"How long Redis may stay silent before the fallback answers."`
	Fallback     fallback.Mode `group:"Redis" default:"local_share" help:"When Redis is down: local_share, allow_all or deny_all."`
	Instances    int           `group:"Redis" placeholder:"N" help:"The number of replicas to assume when starting with Redis down. Without it, a replica is not ready until it has reached Redis."`

	Listen         string    `group:"Decisions" default:"127.0.0.1:8080" help:"Address of the JSON API and forward auth, or unix:///path."`
	GRPCListen     string    `group:"Decisions" name:"grpc-listen" default:"127.0.0.1:8081" help:"Address of Envoy's gRPC service, with --envoy-config, or unix:///path."`
	TrustedProxies []network `group:"Decisions" default:"127.0.0.0/8,::1,unix" help:"Addresses and CIDR ranges that may use forward auth. unix stands for a Unix socket."`
	Token          string    `group:"Decisions" help:"Bearer token that the JSON API and gRPC then require."`
	TLSCert        string    `group:"Decisions" name:"tls-cert" placeholder:"FILE" and:"tls" help:"Certificate for TLS on --listen."`
	TLSKey         string    `group:"Decisions" name:"tls-key" placeholder:"FILE" and:"tls" help:"Its key."`

	ShutdownDelay time.Duration `group:"Decisions" default:"5s" help:"After SIGTERM, be unready but go on serving for this long, so that load balancers can notice. At most 20s."`

	GRPCTLSCert          string        `group:"Decisions" name:"grpc-tls-cert" placeholder:"FILE" and:"grpc-tls" help:"Certificate for TLS on --grpc-listen."`
	GRPCTLSKey           string        `group:"Decisions" name:"grpc-tls-key" placeholder:"FILE" and:"grpc-tls" help:"Its key."`
	GRPCClientCA         string        `group:"Decisions" name:"grpc-client-ca" placeholder:"FILE" help:"Require gRPC clients to have a certificate from this authority."`
	GRPCMaxConnectionAge time.Duration `group:"Decisions" name:"grpc-max-connection-age" default:"24h" help:"Make clients reconnect after this long, so that they find new replicas."`

	AdminListen   string `group:"Admin" default:"127.0.0.1:8090" help:"Address of the page, metrics and key resets."`
	AdminToken    string `group:"Admin" help:"Bearer token for it. Required off loopback."`
	MetricsListen string `group:"Admin" placeholder:"ADDRESS" help:"Serve the metrics here too, alone and with no token."`

	DecisionLog      string   `group:"Logs" placeholder:"FILE" help:"Write each denied request here, as a line of JSON; - is standard output. SIGHUP opens it again."`
	DecisionLogAll   bool     `group:"Logs" help:"Write allowed requests too."`
	DecisionLogRate  int64    `group:"Logs" default:"100" help:"The most lines in a second."`
	SecretAttributes []string `group:"Logs" placeholder:"NAME" help:"Attributes that are logged only as a hash, besides those that look like credentials."`

	LogLevel  slog.Level `group:"Logs" default:"info" help:"debug, info, warn or error."`
	LogFormat string     `group:"Logs" default:"text" enum:"text,json" help:"text or json."`

	// These are set only from envoyproxy/ratelimit's variables.
	redisAnyName, envoyAtomic, envoyNeedsDomain bool
	envoyHeaders                                *envoy.HeaderNames
}

// Validate is called by kong.
func (c *serveCmd) Validate() error {
	// A secret made from a file often ends in a newline.
	c.Token, c.AdminToken, c.Redis = strings.TrimSpace(c.Token), strings.TrimSpace(c.AdminToken), strings.TrimSpace(c.Redis)
	for name, value := range map[string]string{"RATELIMITD_REDIS": c.Redis, "RATELIMITD_TOKEN": c.Token} {
		if _, isSet := os.LookupEnv(name); isSet && value == "" { // as from a secret that is missing
			return fmt.Errorf("%s is set but empty; unset it to go without", name)
		}
	}
	host, _, err := net.SplitHostPort(c.AdminListen)
	switch {
	case err != nil:
		return fmt.Errorf("--admin-listen: %w", err)
	case c.AdminToken == "" && !admin.IsLoopback(host):
		return errors.New("--admin-listen is not on loopback, so --admin-token is required")
	case c.GRPCTLSCert != "" && c.EnvoyConfig == "":
		return errors.New("--grpc-tls-cert needs --envoy-config")
	case c.GRPCClientCA != "" && c.GRPCTLSCert == "":
		return errors.New("--grpc-client-ca needs --grpc-tls-cert")
	case c.RedisCA+c.RedisTLSCert != "" && !strings.HasPrefix(strings.ToLower(c.Redis), "rediss"):
		return errors.New("--redis-ca and --redis-tls-cert need a rediss:// URL")
	case c.DecisionLogRate < 1 || c.DecisionLogRate > 1e9:
		return errors.New("--decision-log-rate must be from 1 to 10^9")
	case c.DecisionLogAll && c.DecisionLog == "":
		return errors.New("--decision-log-all needs --decision-log")
	case c.ShutdownDelay < 0 || c.ShutdownDelay > maxShutdownDelay:
		return fmt.Errorf("--shutdown-delay must be from 0 to %v", maxShutdownDelay)
	case c.RedisTimeout < 0 || c.Instances < 0:
		return errors.New("--redis-timeout and --instances must not be negative")
	}
	return nil
}

// network is a CIDR range, one address, or the word unix.
type network netip.Prefix

func (n *network) UnmarshalText(text []byte) error {
	if strings.EqualFold(strings.TrimSpace(string(text)), "unix") {
		*n = network(clientip.UnixSocket)
		return nil
	}
	prefix, err := netip.ParsePrefix(strings.TrimSpace(string(text)))
	if addr, addrErr := netip.ParseAddr(strings.TrimSpace(string(text))); addrErr == nil {
		prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	*n = network(prefix)
	return err
}

func prefixesOf(networks []network) (prefixes []netip.Prefix) {
	for _, n := range networks {
		prefixes = append(prefixes, netip.Prefix(n))
	}
	return prefixes
}

func (c *serveCmd) logger() *slog.Logger {
	opts := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, opts))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, opts))
}
