package e2e

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/internal/servicetest"
	"github.com/ratelimit/ratelimit/local"
)

func TestFieldsParseWhateverTheName(t *testing.T) {
	for name, want := range map[string]string{`a "b" \;,`: `a "b" \;,`, "é\r\nX: y\x00": "%c3%a9%0d%0aX: y%00"} {
		limit := ratelimit.MustLimit(ratelimit.Spec{Name: name, Count: 1e12, Period: time.Millisecond})
		site := httptest.NewServer(httplimit.Middleware(ratelimit.New(local.New(nil)), nil, httplimit.Rule{Limit: limit})(http.NotFoundHandler()))
		r := servicetest.Fetch(t, site.Listener.Addr().String(), "")
		site.Close()
		for _, field := range []string{"RateLimit", "RateLimit-Policy"} {
			list, err := httpsfv.UnmarshalList(r.Header.Values(field))
			require.NoError(t, err)
			require.Len(t, list, 1)
			assert.Equal(t, want, list[0].(httpsfv.Item).Value)
		}
	}
}
