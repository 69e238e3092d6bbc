package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/internal/fault"
	"github.com/ratelimit/ratelimit/internal/plainredis"
	"github.com/ratelimit/ratelimit/override"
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

// followOverrides gives Redis a moment to send those in force, so that the first requests are under them too.
func (c *serveCmd) followOverrides(s *service, client redis.UniversalClient) *override.Table {
	const patience = 2 * time.Second
	loggedByAdmin := func(context.Context, override.Override, bool) {}
	table := override.New(client, &override.Options{Prefix: c.RedisPrefix, Logger: s.log, OnChange: loggedByAdmin})
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	_ = table.Sync(ctx) // the table logs a failure, and goes on trying
	return table
}

// readiness says why this replica should not be sent requests, if it should not. One that does not know
// the size of the fleet would take every limit for itself if Redis is down. A wrong password must stop a rollout.
func (c *serveCmd) readiness(s *service, shared *fallback.Store) func() error {
	return func() error {
		if s.isStopping() {
			return errors.New("this replica is stopping")
		} else if shared == nil {
			return nil
		}
		switch status := shared.Status(); {
		case status.Counted:
			return nil
		case errors.Is(status.Cause, fault.ErrRefused):
			return errors.New("this replica's password or ACL is refused by Redis")
		case c.Instances > 0 && status.Degraded:
			return nil
		}
		return errors.New("this replica has not reached Redis yet; give --instances to start without it")
	}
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

// redisLogger demotes go-redis's line for each failed dial. The fallback reports an outage once.
type redisLogger struct{ log *slog.Logger }

func (l redisLogger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, fmt.Sprintf(format, args...))
}
