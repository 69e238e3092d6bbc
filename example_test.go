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
	"github.com/ratelimit/ratelimit/local"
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

// Each buyer gets one item, and there are three. A buyer's second try takes none from the stock.
func ExampleLimiter_Allow_flashSale() {
	perBuyer := ratelimit.MustLimit(ratelimit.Spec{Name: "buyer", Algorithm: ratelimit.SlidingLog, Count: 1, Period: 24 * time.Hour})
	stock := ratelimit.MustLimit(ratelimit.Spec{Name: "stock", Algorithm: ratelimit.SlidingLog, Count: 3, Period: 24 * time.Hour})
	lim := ratelimit.New(local.New(nil))

	for _, buyer := range []string{"a", "a", "b", "c", "d"} {
		switch d, err := lim.Allow(context.Background(), perBuyer.For(buyer), stock.For("sale-42")); {
		case err != nil:
			log.Fatal(err)
		case d.Allowed:
			fmt.Println(buyer, "buys one")
		default:
			fmt.Println(buyer, "is stopped by", d.Limit.Name())
		}
	}
	// Output:
	// a buys one
	// a is stopped by buyer
	// b buys one
	// c buys one
	// d is stopped by stock
}

// The cost of a model's answer is known only afterwards: charge an estimate, then settle.
func ExampleLimiter_Refund_tokenBudget() {
	budget := ratelimit.MustLimit(ratelimit.Spec{Name: "tokens", Algorithm: ratelimit.SlidingWindow, Count: 10_000, Period: time.Hour})
	lim, ctx, claim := ratelimit.New(local.New(nil)), context.Background(), budget.For("team-7")

	const estimate = 4000
	for _, actual := range []int64{1500, 6000, 100} {
		d, err := lim.Allow(ctx, claim.N(estimate))
		if err != nil || !d.Allowed {
			fmt.Println("over budget, with", d.Remaining, "left")
			continue
		}
		settle := context.WithoutCancel(ctx) // even if the caller has left
		if actual < estimate {
			err = lim.Refund(settle, d, claim.N(estimate-actual))
		} else {
			_, err = lim.Charge(settle, claim.N(actual-estimate))
		}
		fmt.Println("used", actual, err)
	}
	// Output:
	// used 1500 <nil>
	// used 6000 <nil>
	// over budget, with 2500 left
}

// A ticket is settled at the real cost, here or in another process, and only once.
func ExampleLimiter_Admit() {
	budget := ratelimit.MustLimit(ratelimit.Spec{Name: "tokens", Algorithm: ratelimit.SlidingWindow, Count: 10_000, Period: time.Hour})
	lim, ctx, claim := ratelimit.New(local.New(nil)), context.Background(), budget.For("team-7")

	ticket, err := lim.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{claim.N(4000)}})
	if err != nil || !ticket.Allowed {
		return
	}
	text, _ := ticket.MarshalText()
	for range 2 {
		elsewhere, _ := lim.Resume(text)
		err = elsewhere.Settle(ctx, claim.N(1500))
		d, _ := lim.Peek(ctx, claim)
		fmt.Println("used", d.Used, "repeat", elsewhere.Repeat, err)
	}
	// Output:
	// used 1500 repeat false <nil>
	// used 1500 repeat true <nil>
}

// Past its limit, a costly function is shed to a cached answer.
func ExampleWrap() {
	reports := ratelimit.MustLimit(ratelimit.Spec{Name: "reports", Count: 2, Period: time.Hour})
	report := ratelimit.Wrap(ratelimit.New(local.New(nil)),
		func(region string) []ratelimit.Claim { return []ratelimit.Claim{reports.For(region)} },
		func(_ context.Context, region string) (string, error) { return "fresh " + region, nil },
		func(_ context.Context, region string, _ ratelimit.Decision) (string, error) {
			return "cached " + region, nil
		},
	)
	for range 3 {
		fmt.Println(report(context.Background(), "north"))
	}
	// Output:
	// fresh north <nil>
	// fresh north <nil>
	// cached north <nil>
}
