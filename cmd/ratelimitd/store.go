package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/plainredis"
	"github.com/ratelimit/ratelimit/internal/rarely"
	"github.com/ratelimit/ratelimit/redislimit"
)

// errRedisURL stands in for go-redis's errors, which can quote the password.
var errRedisURL = errors.New("--redis is not a URL such as redis://[user:password@]host:6379[/db], " +
	"redis+cluster://host:6379?addr=host2:6379 or redis+sentinel://host:26379?master_name=NAME, " +
	"with only go-redis's options and the password percent-encoded")

func (c *serveCmd) sharedStore(client redis.UniversalClient, log *slog.Logger) *fallback.Store {
	redis.SetLogger(redisLogger{log})
	primary := redislimit.New(client, &redislimit.Options{Prefix: c.RedisPrefix, Timeout: c.RedisTimeout})
	return fallback.New(primary, &fallback.Options{Mode: c.Fallback, Instances: c.Instances, Logger: log})
}

// readiness returns whether this replica should be sent requests. One that does not know the
// size of the fleet would take every limit for itself if Redis is down.
func (c *serveCmd) readiness(shared *fallback.Store) func() bool {
	return func() bool { return shared == nil || c.Instances > 0 || shared.Status().Counted }
}

func (c *serveCmd) newRedisClient(s *service) (redis.UniversalClient, error) {
	identity, err := tlsFiles{c.RedisTLSCert, c.RedisTLSKey, c.RedisCA}.watch(s)
	if err != nil {
		return nil, err
	}
	url := c.Redis
	scheme, rest, _ := strings.Cut(url, "://")
	scheme, topology, _ := strings.Cut(strings.ToLower(scheme), "+")
	switch url = scheme + "://" + rest; {
	case strings.Contains(url, "#"): // part of a password, which would be taken for the host
	case topology == "":
		if opts, err := redis.ParseURL(url); err == nil {
			opts.Dialer = redisDialer(opts.TLSConfig, identity, c.redisAnyName)
			return plainredis.NewClient(*opts), nil
		}
	case topology == "cluster":
		if opts, err := redis.ParseClusterURL(url); err == nil {
			opts.Dialer = redisDialer(opts.TLSConfig, identity, c.redisAnyName)
			return redis.NewClusterClient(opts), nil
		}
	case topology == "sentinel":
		if opts, err := redis.ParseFailoverURL(url); err == nil && opts.MasterName != "" {
			if opts.Password == "" { // one password usually serves both
				opts.Username, opts.Password = opts.SentinelUsername, opts.SentinelPassword
			}
			opts.Dialer = redisDialer(opts.TLSConfig, identity, c.redisAnyName)
			return redis.NewFailoverClient(opts), nil
		}
	}
	return nil, errRedisURL
}

// failureLog says why requests are being refused, which a proxy's 503 does not.
type failureLog struct{ *rarely.Logger }

func (l failureLog) Observe(ctx context.Context, t *ratelimit.Ticket, err error) {
	if err == nil && t.Unavailable {
		err = t.Err()
	}
	if err != nil && ctx.Err() == nil {
		l.StoreFailed(err)
	}
}

// redisLogger demotes go-redis's line for each failed dial. The fallback reports an outage once.
type redisLogger struct{ log *slog.Logger }

func (l redisLogger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, fmt.Sprintf(format, args...))
}
