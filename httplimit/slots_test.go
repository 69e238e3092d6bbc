package httplimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/local"
)

var oneAtATime = newLimit("streams", ratelimit.Concurrency, 1, 30*time.Second)

func (s *site) awaitSlots(want int64) {
	s.Helper()
	require.Eventually(s, func() bool {
		d, _ := s.lim.Peek(s.Context(), oneAtATime.For(""))
		return d.Used == want
	}, redistest.Patience, time.Millisecond)
}

func TestARequestHoldsItsSlotThroughAHangUpOrAPanic(t *testing.T) {
	finish := make(chan struct{})
	s := newSite(t).serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		<-finish
		panic(http.ErrAbortHandler)
	}), nil, rule{Limit: oneAtATime, Key: httplimit.Everyone})
	ctx, hangUp := context.WithCancel(t.Context())
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	go func() { _, _ = http.DefaultClient.Do(req) }() //nolint:bodyclose // it fails
	s.awaitSlots(1)
	hangUp()

	denied := s.get("/")
	assert.Equal(t, http.StatusTooManyRequests, denied.status, "the handler is still running")
	assert.Equal(t, "1", denied.header.Get("Retry-After"))
	assert.Equal(t, `"streams";q=1;qu="concurrent-requests"`, denied.header.Get("RateLimit-Policy"))
	close(finish)
	s.awaitSlots(0)
}

func TestAHandlerIsToldThatItsSlotIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := ratelimit.New(local.New(nil))
		httplimit.Middleware(lim, nil, rule{Limit: oneAtATime, Key: httplimit.Everyone})(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Hour)
			assert.NoError(t, r.Context().Err())
			assert.NoError(t, lim.Reset(t.Context(), oneAtATime.For("")))
			<-r.Context().Done()
			assert.ErrorIs(t, context.Cause(r.Context()), ratelimit.ErrLost)
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	})
}

func TestTheTransportHoldsASlotUntilTheBodyIsDoneWith(t *testing.T) {
	s := newSite(t).serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "body") }), nil)
	client := &http.Client{Transport: httplimit.NewTransport(s.lim, oneAtATime, &httplimit.TransportOptions{Key: httplimit.Everyone})}
	for _, end := range []func(io.ReadCloser, context.CancelFunc){
		func(body io.ReadCloser, _ context.CancelFunc) { _ = body.Close() },
		func(body io.ReadCloser, _ context.CancelFunc) { _, _ = io.ReadAll(body) },
		func(_ io.ReadCloser, cancel context.CancelFunc) { cancel() },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
		resp, err := client.Do(req)
		require.NoError(t, err)
		s.awaitSlots(1)
		end(resp.Body, cancel)
		s.awaitSlots(0)
		cancel()
		require.NoError(t, resp.Body.Close())
	}
}

func TestTheServerSeesAnUploadsFilesAndRoute(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /upload", func(_ http.ResponseWriter, r *http.Request) { assert.NoError(t, r.ParseMultipartForm(1)) })
	r := httptest.NewRequest(http.MethodPost, "/upload", strings.NewReader("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n"))
	r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	httplimit.Middleware(ratelimit.New(local.New(nil)), nil, rule{Limit: oneAtATime})(mux).ServeHTTP(httptest.NewRecorder(), r)
	assert.NotNil(t, r.MultipartForm)
	assert.Equal(t, "POST /upload", r.Pattern)
}
