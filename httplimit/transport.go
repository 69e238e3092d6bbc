package httplimit

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/spelling"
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
// Each request waits for its turn under limit, and fails with [ratelimit.ErrLimited] if its deadline is too near.
// Under a concurrency limit, it holds a slot until its response's body is done with.
//
// A 429, or a 403 or 503 that says how long to wait, pauses the whole fleet, for up to an hour. Those and any 503 are retried,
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
		t.Key = func(r *http.Request) string { return hostOf(r.URL) }
	}
	return t
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, key := req.Context(), t.Key(req)
	for attempt, backoff := 0, firstBackoff; ; attempt, backoff = attempt+1, min(2*backoff, maxBackoff) {
		ticket, err := t.awaitTurn(ctx, key)
		if err != nil {
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, err
		}
		resp, err := t.send(req, ticket)
		if err != nil {
			return nil, err
		}
		wait, refused := t.heed(ctx, key, resp)
		if !refused {
			return resp, nil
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

// send makes one attempt. Its slots, if it has any, are held until the response's body is read to its end or closed.
func (t *transport) send(req *http.Request, ticket *ratelimit.Ticket) (*http.Response, error) {
	resp, err := t.Base.RoundTrip(req)
	switch {
	case !ticket.HoldsSlots():
	case err != nil || resp.Body == nil || resp.Body == http.NoBody:
		ticket.Release()
	default:
		resp.Body = holdUntilDone(req.Context(), resp.Body, ticket)
	}
	return resp, err
}

// heed reports whether resp says to try again later, and pauses the fleet if it asks for that.
func (t *transport) heed(ctx context.Context, key string, resp *http.Response) (wait time.Duration, refused bool) {
	status := resp.StatusCode
	if status != http.StatusTooManyRequests && status != http.StatusServiceUnavailable && status != http.StatusForbidden {
		return 0, false
	}
	wait, stated := statedWait(resp.Header)
	if !stated && status == http.StatusTooManyRequests {
		wait = defaultPause
	}
	if wait > 0 {
		t.pause.extend(context.WithoutCancel(ctx), key, wait)
	}
	return wait, stated || status != http.StatusForbidden
}

// awaitTurn looks for a pause after its turn has come, since one may begin while it waits.
// After a pause it queues afresh, so that the fleet does not return all at once.
func (t *transport) awaitTurn(ctx context.Context, key string) (*ratelimit.Ticket, error) {
	for {
		ticket, err := t.lim.Admit(ctx, ratelimit.Request{Claims: []ratelimit.Claim{t.limit.For(key)}, MaxWait: ratelimit.Forever, WaitForRoom: true})
		if err == nil {
			err = ticket.Wait(ctx)
		}
		if err != nil {
			return nil, err
		}
		left := t.pause.left(ctx, key)
		if left == 0 {
			return ticket, nil
		}
		_ = ticket.Cancel(ctx) // if this fails, a turn is wasted
		if !fitsDeadline(ctx, left) {
			return nil, fmt.Errorf("%w: the server asked for a pause, of which %v is left", ratelimit.ErrLimited, left)
		}
		if err := sleep(ctx, left); err != nil {
			return nil, err
		}
	}
}

// hostOf spells a URL's host in one way, with its port unless that is the scheme's own.
func hostOf(u *url.URL) string {
	host, port := spelling.Host(u.Host), u.Port()
	if port == "" || port == map[string]string{"http": "80", "https": "443"}[u.Scheme] {
		return host
	}
	return net.JoinHostPort(host, port)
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
