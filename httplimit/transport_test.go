package httplimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/local"
)

// upstream is a third party on fake time. It takes 10 ms, and refuses until some time.
type upstream struct {
	start      time.Time
	refuseFor  time.Duration
	status     int
	retryAfter string

	mu       sync.Mutex
	arrivals []time.Duration
	bodies   []string
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	at, w := time.Since(u.start), httptest.NewRecorder()
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	u.mu.Lock()
	u.arrivals, u.bodies = append(u.arrivals, at), append(u.bodies, string(body))
	u.mu.Unlock()
	if time.Sleep(10 * time.Millisecond); at < u.refuseFor {
		w.Header().Set("Retry-After", u.retryAfter)
		w.Header().Set("Date", "Sat, 02 Jan 2027 10:00:00 GMT")
		w.WriteHeader(u.status)
	}
	return w.Result(), nil
}

func (u *upstream) transport(lim *ratelimit.Limiter, limit *ratelimit.Limit) http.RoundTripper {
	return httplimit.NewTransport(lim, limit, &httplimit.TransportOptions{Base: u})
}

func send(ctx context.Context, rt http.RoundTripper, method string, body io.Reader) (int, error) {
	req, _ := http.NewRequestWithContext(ctx, method, "http://upstream.invalid/", body)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func TestAFleetTakesTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, lim, limit := &upstream{start: time.Now()}, ratelimit.New(local.New(nil)), newLimit("a", ratelimit.LeakyBucket, 10, time.Second)
		var fleet sync.WaitGroup
		for range 4 {
			fleet.Go(func() { _, _ = send(t.Context(), u.transport(lim, limit), "GET", nil) })
		}
		fleet.Wait()
		assert.Equal(t, []time.Duration{0, 1e8, 2e8, 3e8}, u.arrivals)
	})
}

func TestAHundred429sMakeOnePauseForEveryone(t *testing.T) {
	for _, retryAfter := range []string{"5", "Sat, 02 Jan 2027 10:00:05 GMT"} {
		synctest.Test(t, func(t *testing.T) {
			u := &upstream{start: time.Now(), refuseFor: time.Second, status: 429, retryAfter: retryAfter}
			lim, limit := ratelimit.New(local.New(nil)), hourly("a", 1000)
			var fleet sync.WaitGroup
			for i := range 101 {
				fleet.Go(func() {
					time.Sleep(time.Duration(i/100) * 2 * time.Second) // the last saw no 429 itself
					status, err := send(t.Context(), u.transport(lim, limit), "GET", nil)
					assert.NoError(t, err)
					assert.Equal(t, 200, status)
				})
			}
			time.Sleep(3 * time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := send(ctx, u.transport(lim, limit), "GET", nil)
			require.ErrorIs(t, err, ratelimit.ErrLimited)

			fleet.Wait()
			require.Len(t, u.arrivals, 201)
			assert.Equal(t, 5010*time.Millisecond, slices.Min(u.arrivals[100:]))
			assert.LessOrEqual(t, slices.Max(u.arrivals), 5210*time.Millisecond)
		})
	}
}

func TestOnlyWhatIsSafeIsSentAgain(t *testing.T) {
	for name, c := range map[string]struct {
		method     string
		body       io.Reader
		retryAfter string
		sends      int
	}{
		"PUT":              {"PUT", strings.NewReader("body"), "", 4},
		"POST":             {"POST", strings.NewReader("body"), "", 1},
		"a one-shot body":  {"PUT", io.MultiReader(strings.NewReader("body")), "", 1},
		"a very long wait": {"PUT", strings.NewReader("body"), "1e300", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			u := &upstream{start: time.Now(), refuseFor: time.Hour, status: 503, retryAfter: c.retryAfter}
			status, err := send(t.Context(), u.transport(ratelimit.New(local.New(nil)), hourly("a", 9)), c.method, c.body)
			require.NoError(t, err)
			assert.Equal(t, 503, status)
			assert.Equal(t, slices.Repeat([]string{"body"}, c.sends), u.bodies, name)
			for i := 1; i < len(u.arrivals); i++ {
				backoff := 100 * time.Millisecond << i
				assert.InDelta(t, backoff*3/4, u.arrivals[i]-u.arrivals[i-1]-10*time.Millisecond, float64(backoff/4))
			}
		})
	}
}
