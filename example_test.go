package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/fallback"
	"github.com/ratelimit/ratelimit/redislimit"
)

func Example() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	ctx := context.Background()

	perUser := ratelimit.MustLimit(ratelimit.Spec{Name: "user", Count: 100, Period: time.Minute})
	global := ratelimit.MustLimit(ratelimit.Spec{Name: "global", Count: 5000, Period: time.Second})

	store := fallback.New(redislimit.New(rdb, nil), nil) // or local.New(nil), for one process
	defer store.Close()
	lim := ratelimit.New(store)

	d, err := lim.Allow(ctx, perUser.For("alice"), global.For("all")) // both are charged, or neither
	fmt.Println(d.Allowed, d.Remaining, err)
	// Output: true 99 <nil>
}
