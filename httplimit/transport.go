package httplimit

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	defaultRetries = 3
	firstBackoff   = 200 * time.Millisecond
	maxBackoff     = 10 * time.Second
	// maxRetryWait is the longest Retry-After that a request sits through for another try.
	maxRetryWait = time.Minute
	// defaultPause follows a 429 that does not say how long to stay away.
	defaultPause = time.Second
	maxDrain     = 64 << 10
)

// TransportOptions configures [NewTransport]. The zero value works.
type TransportOptions struct {
	// Base sends the requests. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// Key says whose quota a request spends. The default is the URL's host.
	Key KeyFunc
	// MaxRetries is how often a request is sent again after a 429 or a 503. The default
	// is 3; a negative number means never.
	MaxRetries int
}

type transport struct {
	TransportOptions
	lim   *ratelimit.Limiter
	limit *ratelimit.Limit
	pause *pause
}

// NewTransport returns a transport with which a fleet shares a third party's quota.
// Each request waits for its turn under limit, and fails as [ratelimit.Limiter.Wait] does.
//
// A 429 pauses the whole fleet for its Retry-After, up to an hour. A 429 or 503 is retried,
// with capped backoff and jitter, if the method is idempotent or the request has an
// Idempotency-Key, the body can be read again, and the wait is at most a minute and within
// the deadline. Otherwise the caller gets that response. opts may be nil.
func NewTransport(lim *ratelimit.Limiter, limit *ratelimit.Limit, opts *TransportOptions) http.RoundTripper {
	t := &transport{lim: lim, limit: limit, pause: newPause(lim, limit.Name())}
	if opts != nil {
		t.TransportOptions = *opts
	}
	t.Base, t.MaxRetries = cmp.Or(t.Base, http.DefaultTransport), cmp.Or(t.MaxRetries, defaultRetries)
	if t.Key == nil {
		t.Key = func(r *http.Request) string { return strings.ToLower(r.URL.Host) }
	}
	return t
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, key := req.Context(), t.Key(req)
	for attempt, backoff := 0, firstBackoff; ; attempt, backoff = attempt+1, min(2*backoff, maxBackoff) {
		if err := t.awaitTurn(ctx, key); err != nil {
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, err
		}
		resp, err := t.Base.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusServiceUnavailable {
			return resp, err
		}
		wait, stated := retryAfter(resp)
		if resp.StatusCode == http.StatusTooManyRequests {
			if !stated {
				wait = defaultPause
			}
			t.pause.extend(context.WithoutCancel(ctx), key, wait)
		}
		pause := wait + backoff/2 + rand.N(backoff/2)
		if attempt >= t.MaxRetries || !canResend(req) || wait > maxRetryWait || !fitsDeadline(ctx, pause) {
			return resp, nil
		}
		_, _ = io.CopyN(io.Discard, resp.Body, maxDrain) // so that the connection is reused
		_ = resp.Body.Close()
		if err := sleep(ctx, pause); err != nil {
			return nil, err
		}
		if req = req.Clone(ctx); req.GetBody != nil {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// awaitTurn looks for a pause after its turn has come, since one may begin while it waits.
// After a pause it queues afresh, so that the fleet does not return all at once.
func (t *transport) awaitTurn(ctx context.Context, key string) error {
	for {
		ticket, err := t.lim.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{t.limit.For(key)}, MaxWait: ratelimit.Forever})
		if err == nil {
			err = ticket.Wait(ctx)
		}
		if err != nil {
			return err
		}
		left := t.pause.left(ctx, key)
		if left == 0 {
			return nil
		}
		_ = ticket.Cancel(ctx) // if this fails, a turn is wasted
		if !fitsDeadline(ctx, left) {
			return fmt.Errorf("%w: the server asked for a pause, of which %v is left", ratelimit.ErrLimited, left)
		}
		if err := sleep(ctx, left); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func fitsDeadline(ctx context.Context, wait time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return !ok || wait < time.Until(deadline)
}

func canResend(req *http.Request) bool {
	idempotent := []string{"", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete}
	return (req.Body == nil || req.Body == http.NoBody || req.GetBody != nil) &&
		(slices.Contains(idempotent, req.Method) || req.Header.Get("Idempotency-Key") != "")
}

// retryAfter reads seconds, or a date by the server's own clock if it sent that.
func retryAfter(resp *http.Response) (wait time.Duration, stated bool) {
	value := resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds >= 0 {
		return time.Duration(min(seconds, maxPause.Seconds()) * float64(time.Second)), true
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	now, err := http.ParseTime(resp.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(until.Sub(now), 0), maxPause), true
}
