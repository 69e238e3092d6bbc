package api_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

// lies are what a client might send to pass for another request.
var lies = []string{"X-Forwarded-Uri", "/", "X-Forwarded-Method", "GET", "X-Forwarded-For", "203.0.113.1"}

func TestEnvoysExtAuthzIsReadFromTheRequestItself(t *testing.T) {
	s := newServer(t, frozen(), "")
	ask := func(method, path string, header ...string) response {
		return s.send(httptest.NewRequest(method, "/v1/auth/envoy"+path, nil), header...)
	}
	assert.Equal(t, 200, ask("POST", "/login", lies...).status)
	for _, path := range []string{"/login", "//login/?a=b", "/../../login", "/x/../login"} {
		assert.Equal(t, 429, ask("POST", path, append([]string{"X-Original-URL", "http://a/"}, lies...)...).status, path)
	}
	assert.Equal(t, 200, ask("GET", "/login", lies...).status)
	assert.Contains(t, ask("POST", "/login").Message, "no X-Forwarded-For header")

	lost := s.send(httptest.NewRequest(http.MethodGet, "/v1/auth/some/path", nil))
	assert.Equal(t, 404, lost.status)
	assert.Contains(t, lost.Message, "path_prefix")
}

func TestIngressNginxIsReadFromItsOwnHeaders(t *testing.T) {
	s := newServer(t, frozen(), "")
	ask := func(header ...string) response {
		return s.send(httptest.NewRequest(http.MethodGet, "/v1/auth/ingress-nginx", nil), append(header, lies...)...)
	}
	for _, want := range []int{200, 403} {
		assert.Equal(t, want, ask("X-Original-URL", "https://shop.example/login?next=http://a/b", "X-Original-Method", "POST").status)
	}
	assert.Equal(t, 200, ask("X-Original-URL", "https://shop.example/", "X-Original-Method", "POST").status)
	assert.Contains(t, ask("X-Original-Method", "POST").Message, "no X-Original-Url header")
}

func TestJSONThatOrdinaryClientsSend(t *testing.T) {
	s := newServer(t, frozen(), "")
	for i, body := range []string{
		`{"attributes":{"user":"7","plan":"pro"},"cost":1.0}`,
		`{"attributes":{"user":7,"plan":"pro","job":null,"beta":true},"cost":null}`,
		`{"attributes":{"user":7,"plan":"pro"},"cost":1e0,"max_wait":null}`,
	} {
		assert.Equal(t, 99-i, s.post("allow", body).Remaining, body)
	}
	for _, body := range []string{`{"cost":1.5}`, `{"cost":"1"}`, `{"cost":1e300}`, `{"attributes":{"user":1.2e+21}}`, `{"attributes":{"user":["a"]}}`} {
		assert.Regexp(t, `^(cost|attributes.user) must be a`, s.post("allow", body).Message, body)
	}
}
