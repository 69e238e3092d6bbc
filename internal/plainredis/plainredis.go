// Package plainredis makes a client that proxies accept as well as Redis does.
package plainredis

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// NewClient returns a client that sends neither HELLO nor CLIENT, at which twemproxy hangs up.
func NewClient(opts redis.Options) *redis.Client {
	opts.Protocol, opts.DisableIdentity = 2, true
	client := redis.NewClient(&opts)
	client.AddHook(noHello{})
	return client
}

type noHello struct{}

func (noHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return redis.Nil // any reply that is an error makes go-redis go on without it
		}
		return next(ctx, cmd)
	}
}
