package ratelimit_test

import (
	"context"
	"fmt"
	"time"
	_ "time/tzdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

// recipeClock is noon in Berlin, on the day before the clocks go forward.
var recipeClock = time.Date(2028, time.March, 25, 11, 0, 0, 0, time.UTC)

func recipeLimiter(now *time.Time) (context.Context, *ratelimit.Limiter) {
	return context.Background(), ratelimit.New(local.New(&local.Options{Now: func() time.Time { return *now }}))
}

// A plan has limits by the second, the day and the billing month, in the customer's own zone.
func Example_plans() {
	ctx, lim := recipeLimiter(&recipeClock)
	zone, _ := ratelimit.LoadZone("Europe/Berlin")
	billingDay := time.Date(2027, time.October, 31, 0, 0, 0, 0, zone)
	plan := []ratelimit.Claim{
		ratelimit.MustLimit(ratelimit.Spec{Name: "second", Count: 10, Period: time.Second}).For("acme"),
		ratelimit.MustLimit(ratelimit.Spec{Name: "day", Algorithm: ratelimit.FixedWindow, Count: 2, Calendar: ratelimit.Day, TimeZone: zone}).For("acme"),
		ratelimit.MustLimit(ratelimit.Spec{Name: "month", Algorithm: ratelimit.FixedWindow, Count: 50, Calendar: ratelimit.Month, TimeZone: zone, Starts: billingDay}).For("acme"),
	}
	for range 3 {
		d, _ := lim.Allow(ctx, plan...)
		fmt.Println(d.Allowed, d.RetryAfter)
	}
	usage, _ := lim.Admit(ctx, ratelimit.Request{Claims: plan, Verb: ratelimit.VerbPeek})
	for _, d := range usage.Decisions {
		fmt.Println(d.Limit.Name(), d.Used, recipeClock.Add(d.ResetAfter).In(zone).Format(time.RFC822))
	}
	// Output:
	// true 0s
	// true 0s
	// false 12h0m0s
	// second 2 25 Mar 28 12:00 CET
	// day 2 26 Mar 28 00:00 CET
	// month 2 31 Mar 28 00:00 CEST
}

// A gateway charges an estimate and takes a slot, streams the answer, and settles at the real cost.
func Example_llmGateway() {
	ctx, lim := recipeLimiter(&recipeClock)
	requests := ratelimit.MustLimit(ratelimit.Spec{Name: "requests", Count: 60, Period: time.Minute}).For("acme")
	tokens := ratelimit.MustLimit(ratelimit.Spec{Name: "tokens", Count: 100_000, Period: time.Minute}).For("acme")
	cents := ratelimit.MustLimit(ratelimit.Spec{Name: "cents", Algorithm: ratelimit.FixedWindow, Count: 50_000, Calendar: ratelimit.Month}).For("acme")
	streams := ratelimit.MustLimit(ratelimit.Spec{Name: "streams", Algorithm: ratelimit.Concurrency, Count: 5, Period: 30 * time.Second}).For("acme")

	ticket, err := lim.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{requests, tokens.N(4000), cents.N(12), streams}})
	if err != nil || !ticket.Allowed {
		return
	}
	defer ticket.Release()
	// ... stream under ticket.Context(ctx), which ends if the slot is lost ...
	err = ticket.Settle(ctx, tokens.N(1200), cents.N(15))

	for _, d := range ticket.Decisions {
		fmt.Println(d.Limit.Name(), d.Used, err)
	}
	// Output:
	// requests 1 <nil>
	// tokens 1200 <nil>
	// cents 15 <nil>
	// streams 0 <nil>
}

// Five failed logins lock an account for longer each time, until one succeeds.
func Example_lockout() {
	now := recipeClock
	ctx, lim := recipeLimiter(&now)
	login := ratelimit.MustLimit(ratelimit.Spec{Name: "login", Algorithm: ratelimit.SlidingLog, Count: 5, Period: time.Minute, Ban: time.Minute, MaxBan: time.Hour})
	try := func(account string, passwordIsRight bool) (lockedFor time.Duration) {
		d, _ := lim.Allow(ctx, login.For(account))
		if d.Allowed && passwordIsRight {
			_ = lim.Reset(ctx, login.For(account))
		}
		return d.RetryAfter
	}

	for round := range 4 {
		if round == 3 {
			try("alice", true)
		}
		for range 5 {
			try("alice", false)
		}
		lockedFor := try("alice", false)
		fmt.Println(lockedFor)
		now = now.Add(lockedFor)
	}
	// Output:
	// 1m0s
	// 2m0s
	// 4m0s
	// 1m0s
}

// A batch job takes as many as it may have now.
func ExampleLimiter_AllowUpTo() {
	ctx, lim := recipeLimiter(&recipeClock)
	emails := ratelimit.MustLimit(ratelimit.Spec{Name: "emails", Count: 720, Period: time.Hour})
	for range 3 {
		granted, d, _ := lim.AllowUpTo(ctx, emails.For("acme").N(500))
		fmt.Println(granted, d.RetryAfter)
	}
	// Output:
	// 500 0s
	// 220 0s
	// 0 5s
}
