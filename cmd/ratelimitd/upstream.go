package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
)

// upstreamName is the name of envoyproxy/ratelimit's program. Started under it, this one takes that one's settings.
const upstreamName = "ratelimit"

// upstreamEnv is those settings, with that program's defaults. Any other changes no decision, and is ignored.
type upstreamEnv struct {
	Host      string `env:"HOST" envDefault:"0.0.0.0"`
	Port      string `env:"PORT" envDefault:"8080"`
	GRPCHost  string `env:"GRPC_HOST" envDefault:"0.0.0.0"`
	GRPCPort  string `env:"GRPC_PORT" envDefault:"8081"`
	GRPCUDS   string `env:"GRPC_UDS"`
	DebugHost string `env:"DEBUG_HOST" envDefault:"0.0.0.0"`
	DebugPort string `env:"DEBUG_PORT" envDefault:"6070"`

	GRPCUseTLS       bool          `env:"GRPC_SERVER_USE_TLS"`
	GRPCCert         string        `env:"GRPC_SERVER_TLS_CERT"`
	GRPCKey          string        `env:"GRPC_SERVER_TLS_KEY"`
	GRPCClientCA     string        `env:"GRPC_CLIENT_TLS_CACERT"`
	MaxConnectionAge time.Duration `env:"GRPC_MAX_CONNECTION_AGE" envDefault:"24h"`

	Root          string `env:"RUNTIME_ROOT" envDefault:"/srv/runtime_data/current"`
	Subdirectory  string `env:"RUNTIME_SUBDIRECTORY"`
	AppDirectory  string `env:"RUNTIME_APPDIRECTORY" envDefault:"config"`
	Merge         bool   `env:"MERGE_DOMAIN_CONFIG"`
	Shadow        bool   `env:"SHADOW_MODE"`
	Atomic        bool   `env:"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT"`
	CalendarMonth bool   `env:"USE_CALENDAR_MONTH_RATE_LIMIT"`
	NeedsOneFile  bool   `env:"HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED"`
	Headers       bool   `env:"LIMIT_RESPONSE_HEADERS_ENABLED"`
	LimitName     string `env:"LIMIT_LIMIT_HEADER" envDefault:"RateLimit-Limit"`
	RemainingName string `env:"LIMIT_REMAINING_HEADER" envDefault:"RateLimit-Remaining"`
	ResetName     string `env:"LIMIT_RESET_HEADER" envDefault:"RateLimit-Reset"`

	RedisSocket  string `env:"REDIS_SOCKET_TYPE" envDefault:"unix"`
	RedisType    string `env:"REDIS_TYPE" envDefault:"single"`
	RedisURL     string `env:"REDIS_URL" envDefault:"/var/run/nutcracker/ratelimit.sock"`
	RedisAuth    string `env:"REDIS_AUTH"`
	SentinelAuth string `env:"REDIS_SENTINEL_AUTH"`
	RedisTLS     bool   `env:"REDIS_TLS"`
	RedisCert    string `env:"REDIS_TLS_CLIENT_CERT"`
	RedisKey     string `env:"REDIS_TLS_CLIENT_KEY"`
	RedisCA      string `env:"REDIS_TLS_CACERT"`
	RedisAnyName bool   `env:"REDIS_TLS_SKIP_HOSTNAME_VERIFICATION"`
	KeyPrefix    string `env:"CACHE_KEY_PREFIX"`

	LogLevel       string `env:"LOG_LEVEL" envDefault:"warn"`
	LogFormat      string `env:"LOG_FORMAT" envDefault:"text"`
	Prometheus     bool   `env:"USE_PROMETHEUS"`
	PrometheusAddr string `env:"PROMETHEUS_ADDR" envDefault:":9090"`

	// These are not offered.
	QuotaMode  bool   `env:"QUOTA_MODE"`
	Metadata   bool   `env:"RESPONSE_DYNAMIC_METADATA"`
	Backend    string `env:"BACKEND_TYPE"`
	ConfigType string `env:"CONFIG_TYPE"`
	ClientSAN  string `env:"GRPC_CLIENT_TLS_SAN"`
}

var upstreamLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "fatal": slog.LevelError, "panic": slog.LevelError,
}

// takeUpstreamEnv replaces the flags that envoyproxy/ratelimit has a variable for.
func (c *serveCmd) takeUpstreamEnv() error {
	e, err := env.ParseAs[upstreamEnv]()
	if bad, ok := errors.AsType[env.ParseError](err); ok {
		field, _ := reflect.TypeFor[upstreamEnv]().FieldByName(bad.Name)
		return fmt.Errorf("%s: %w", field.Tag.Get("env"), bad.Err)
	}
	if err := cmp.Or(err, e.unsupported()); err != nil {
		return err
	}
	if c.Redis, err = e.redisURL(); err != nil {
		return err
	}
	c.RedisPrefix, c.redisAnyName = e.KeyPrefix+c.RedisPrefix, e.RedisAnyName
	if e.RedisTLS {
		c.RedisCA, c.RedisTLSCert, c.RedisTLSKey = e.RedisCA, e.RedisCert, e.RedisKey
	}

	c.EnvoyConfig = filepath.Join(e.Root, e.Subdirectory, e.AppDirectory)
	c.EnvoyMergeDomains, c.EnvoyShadow, c.envoyAtomic, c.envoyNeedsDomain = e.Merge, e.Shadow, e.Atomic, e.NeedsOneFile
	c.EnvoyCalendarMonth = e.CalendarMonth
	if e.Headers {
		c.envoyHeaders = &envoy.HeaderNames{Limit: e.LimitName, Remaining: e.RemainingName, Reset: e.ResetName}
	}

	c.Listen, c.GRPCListen, c.GRPCMaxConnectionAge = net.JoinHostPort(e.Host, e.Port), net.JoinHostPort(e.GRPCHost, e.GRPCPort), e.MaxConnectionAge
	if e.GRPCUDS != "" {
		c.GRPCListen = unixScheme + e.GRPCUDS
	}
	if e.GRPCUseTLS {
		if c.GRPCTLSCert, c.GRPCTLSKey, c.GRPCClientCA = e.GRPCCert, e.GRPCKey, e.GRPCClientCA; e.GRPCCert == "" || e.GRPCKey == "" {
			return errors.New("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")
		}
	}
	if c.AdminToken == "" { // the page resets keys, which that program's debug port cannot
		e.DebugHost = "127.0.0.1"
	}
	if c.AdminListen = net.JoinHostPort(e.DebugHost, e.DebugPort); e.Prometheus {
		c.MetricsListen = e.PrometheusAddr
	}

	level, known := upstreamLevels[strings.ToLower(e.LogLevel)]
	if !known {
		return fmt.Errorf("LOG_LEVEL %q is not debug, info, warn or error", e.LogLevel)
	}
	c.LogLevel, c.LogFormat = level, strings.ToLower(e.LogFormat)
	return c.Validate()
}

// unsupported names each setting that would change decisions, or who may ask, and that this program lacks.
func (e *upstreamEnv) unsupported() error {
	var errs []error
	refuse := func(isSet bool, name, advice string) {
		if isSet {
			errs = append(errs, fmt.Errorf("%s is not supported: %s", name, advice))
		}
	}
	refuse(e.QuotaMode, "QUOTA_MODE", "set quota_mode on the descriptors")
	refuse(e.Metadata, "RESPONSE_DYNAMIC_METADATA", "only a descriptor's own metadata is returned")
	refuse(!strings.EqualFold(cmp.Or(e.Backend, "redis"), "redis"), "BACKEND_TYPE="+e.Backend, "counters are kept in Redis")
	refuse(!strings.EqualFold(cmp.Or(e.ConfigType, "file"), "file"), "CONFIG_TYPE="+e.ConfigType, "rules come from files, not xDS")
	refuse(e.GRPCUseTLS && e.ClientSAN != "", "GRPC_CLIENT_TLS_SAN", "any certificate from GRPC_CLIENT_TLS_CACERT is accepted")
	return errors.Join(errs...)
}
