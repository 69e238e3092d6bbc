package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

func TestAnswersAreAsOpenAPIDescribes(t *testing.T) {
	policy := servicetest.PolicyFile(t, `{name: api, match: {user: "*"}, key: [user], count: 2, period: 1h, ban: 1s}, {name: trial, match: {user: "*"}, count: 1, period: 1h, shadow: true},
		{name: pace, match: {user: "*"}, algorithm: leaky_bucket, count: 1000, period: 1s}, {name: site, match: {path: /limited}, count: 0, period: 1s},
		{name: month, match: {user: "*"}, count: 1000, period: month}, {name: slots, match: {user: "*"}, algorithm: concurrency, count: 100, period: 1h}`)
	open := servicetest.Serve(t, "--policy", policy)
	guarded := servicetest.Serve(t, "--policy", policy, "--token", "s3cret", "--trusted-proxies", "192.0.2.1")
	failing := servicetest.Serve(t, "--redis", "redis://"+redistest.FreeAddr(t), "--fallback", "deny_all")
	spec, err := openapi3.NewLoader().LoadFromData([]byte(servicetest.Fetch(t, open.Addr+"/openapi.yaml", "").Body))
	require.NoError(t, err)
	require.NoError(t, spec.Validate(t.Context()))

	seen := map[int]bool{}
	exchange := func(r *servicetest.Replica, method, path, body string, header ...string) string {
		resp := servicetest.Send(t, method, r.Addr+path, body, header...)
		route := &routers.Route{Spec: spec, Operation: spec.Paths.Find(path).GetOperation(method)}
		assert.NoError(t, openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: httptest.NewRequest(method, path, nil), Route: route},
			Status:                 resp.Status, Header: resp.Header, Body: io.NopCloser(strings.NewReader(resp.Body)), Options: &openapi3filter.Options{IncludeResponseStatus: true},
		}), "%s %s %.80s", method, path, body)
		seen[resp.Status] = true
		return resp.Body
	}
	var first struct{ Receipt string }
	require.NoError(t, json.Unmarshal([]byte(exchange(open, http.MethodPost, "/v1/allow", `{"attributes":{"user":"b"}}`)), &first))
	receipt, user := `{"receipt":"`+first.Receipt+`"}`, `{"attributes":{"user":"a"}`
	bodies := []string{"{}", "{", receipt, receipt, user + "}", user + `,"max_wait":"1s"}`, user + `,"cost":2}`, user + `,"cost":9}`, user + `,"up_to":true}`, strings.Repeat(" ", 70_000)}
	for path, item := range spec.Paths.Map() {
		for method := range item.Operations() {
			for _, r := range []*servicetest.Replica{open, guarded, failing} {
				for _, uri := range []string{"/", "/limited"} {
					exchange(r, method, path, "", "X-Forwarded-Uri", uri, "X-Original-Uri", uri)
				}
				for _, body := range bodies {
					exchange(r, method, path, body)
				}
			}
		}
	}
	exchange(open, http.MethodPost, "/v1/renew", receipt)
	for _, status := range []int{200, 400, 401, 403, 409, 410, 413, 421, 429, 503} {
		assert.True(t, seen[status], status)
	}
}
