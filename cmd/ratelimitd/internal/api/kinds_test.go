package api_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/local"
)

const kinds = `limits:
  - {name: tokens,  match: {tenant: "*"}, key: [tenant], algorithm: sliding_log, count: 10000, period: 1h, cost: Tokens}
  - {name: streams, match: {tenant: "*"}, key: [tenant], algorithm: concurrency, count: 2, period: 30s}
  - {name: monthly, match: {plan: "*"}, key: [plan], count: 3, period: Month, time_zone: {attribute: zone}, starts: {attribute: billed}}
  - {name: login,   match: {account: "*"}, key: [account], algorithm: sliding_log, count: 2, period: 1m, ban: 2m, max_ban: 1h}
  - {name: proxied, match: {path: /slots}, algorithm: concurrency, count: 2, period: 30s}
  - {name: priced,  match: {path: /priced}, count: 2, period: 30s, cost: cents}
`

func withKinds(t *testing.T, test func(s *server)) {
	synctest.Test(t, func(t *testing.T) { test(serverWith(t, kinds, local.New(nil), "")) })
}

func (s *server) end(verb, receipt, rest string) response {
	return s.post(verb, fmt.Sprintf(`{"receipt":%q%s}`, receipt, rest))
}

const tenant = `{"attributes":{"tenant":"a"},"costs":{"tokens":4000}}`

func TestOneSettleCorrectsCostsAndFreesSlotsOnce(t *testing.T) {
	withKinds(t, func(s *server) {
		first, second := s.post("allow", tenant).Receipt, s.post("allow", tenant).Receipt
		assert.Contains(s, s.end("settle", first, `,"costs":{"tokens":1000}`).text, `"used":5000`)
		assert.Contains(s, s.end("settle", second, `,"costs":{"TOKENS":4500}`).text, `"used":5500`)
		assert.Equal(s, 200, s.post("allow", tenant).status)

		repeat := s.end("settle", first, `,"costs":{"tokens":0}`)
		assert.Equal(s, 200, repeat.status)
		assert.Contains(s, repeat.text, `"repeat":true`)
		assert.Regexp(s, `"used":9500.*"name":"streams".*"used":1,`, s.post("usage", tenant).text)
	})
}

func TestRenewKeepsSlotsOrSaysThatTheyAreLost(t *testing.T) {
	withKinds(t, func(s *server) {
		renewed, crashed := s.post("allow", tenant).Receipt, s.post("allow", tenant).Receipt
		for range 3 {
			time.Sleep(20 * time.Second)
			assert.Equal(s, 200, s.end("renew", renewed, "").status)
		}
		assert.Equal(s, 410, s.end("renew", crashed, "").status)
		assert.Equal(s, 200, s.end("settle", renewed, "").status)
		assert.Equal(s, 410, s.end("renew", renewed, "").status)
	})
}

func TestACustomersZoneAndBillingDayPlaceTheMonth(t *testing.T) {
	withKinds(t, func(s *server) {
		time.Sleep(40 * 24 * time.Hour) // to 10 February 2000
		const customer = `{"attributes":{"plan":"a","zone":"Asia/Tokyo","billed":"1999-08-31"}`
		for _, want := range []string{`"granted":2`, `"granted":1`, `"granted":0`} {
			assert.Contains(s, s.post("allow", customer+`,"cost":2,"up_to":true}`).text, want)
		}
		usage := s.post("usage", customer+"}")
		assert.Equal(s, 200, usage.status)
		assert.Regexp(s, `^{"allowed":false.*"period_ms":2505600000,"calendar":"month","used":3.*"resets_at":"2000-02-29T00:00:00\+09:00"`, usage.text)
		assert.Contains(s, s.post("usage", `{"attributes":{"plan":"a"}}`).text, `"resets_at":"2000-02-28T15:00:00Z"`)
		assert.Equal(s, `"monthly";q=3;w=2505600`, s.post("allow", customer+"}").header.Get("RateLimit-Policy"))
	})
}

func TestASuccessClearsALockout(t *testing.T) {
	withKinds(t, func(s *server) {
		const login = `{"attributes":{"account":"a"}}`
		s.post("allow", login)
		success := s.post("allow", login).Receipt
		banned := s.post("allow", login)
		assert.Contains(s, banned.text, `"banned_for_ms":120000`)
		assert.Equal(s, "120", banned.header.Get("Retry-After"))
		for _, remaining := range []int{1, 0} {
			assert.Equal(s, 200, s.end("settle", success, `,"reset":["login"]`).status)
			assert.Equal(s, remaining, s.post("allow", login).Remaining)
		}
	})
}

func TestBadCostsAndZonesAreRefusedAndChargeNothing(t *testing.T) {
	withKinds(t, func(s *server) {
		for rest, want := range map[string]string{
			`},"costs":{"token":5}`:             `no limit has the cost "token"; the policy's costs are ["tokens" "cents"]`,
			`},"costs":{"tokens":-1}`:           "not negative",
			`},"costs":{"tokens":null}`:         "must be a number",
			`},"costs":{"tokens":1.5}`:          "costs.tokens must be a whole number",
			`},"costs":{"tokens":1,"Tokens":2}`: "given twice",
			`},"up_to":"yes"`:                   "up_to must be true or false",
			`},"up_to":true,"max_wait":"1s"`:    "without max_wait",
			`,"zone":"Mars/Olympus"}`:           `attribute "zone": "Mars/Olympus" is not the name of a time zone`,
			`,"zone":"../../etc/passwd"}`:       "is not the name of a time zone",
			`,"zone":"Local"}`:                  "is not the name of a time zone",
			`,"billed":"31"}`:                   "is not a date such as",
		} {
			r := s.post("allow", `{"attributes":{"tenant":"a","plan":"a"`+rest+`}`)
			assert.Equal(s, 400, r.status, rest)
			assert.Contains(s, r.Message, want)
		}
		assert.NotRegexp(s, `"used":[1-9]`, s.post("usage", `{"attributes":{"tenant":"a","plan":"a"}}`).text)

		receipt := s.post("allow", tenant).Receipt
		assert.Contains(s, s.end("settle", receipt, `,"reset":["logins"]`).Message, `no limit named "logins"`)
		assert.Equal(s, 400, s.end("settle", receipt, `,"costs":{"token":1}`).status)
		assert.Equal(s, 400, s.end("settle", receipt, `,"reset":["streams"]`).status)
		assert.Contains(s, s.end("refund", receipt, `,"cost":2800`).Message, "use /v1/settle")
		assert.NotContains(s, s.end("settle", receipt, "").text, "repeat")
	})
}

func TestAChargeTakesNoSlot(t *testing.T) {
	withKinds(t, func(s *server) {
		assert.Regexp(s, `"used":4000.*"name":"streams".*"used":0,`, s.post("charge", tenant).text)
	})
}

func TestUpToGrantsAllOfACostThatNoLimitIsCharged(t *testing.T) {
	withKinds(t, func(s *server) {
		assert.Contains(s, s.post("allow", `{"attributes":{"account":"a"},"costs":{"tokens":4000},"up_to":true}`).text, `"granted":4000`)
	})
}

func TestForwardAuthRefusesWhatItCannotEnforce(t *testing.T) {
	withKinds(t, func(s *server) {
		for path, want := range map[string]string{"/slots": "never sees a request end", "/priced": `the cost "cents"`} {
			r := s.send(httptest.NewRequest(http.MethodGet, "/v1/auth", nil), "X-Forwarded-Uri", path)
			assert.Equal(s, 501, r.status)
			assert.Contains(s, r.Message, want)
		}
	})
}
