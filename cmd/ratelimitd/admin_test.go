package main

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

const (
	twoADay = "{name: api, key: [user], algorithm: sliding_log, count: 2, period: 1d}"
	alice   = `"limit":"api","key":"alice"`
)

func admitted(t *testing.T, r *servicetest.Replica, user string) int {
	return servicetest.Tally(20, func(int) int { return r.Allow(t, user).Status })[http.StatusOK]
}

func putOverride(t *testing.T, r *servicetest.Replica, fields string) servicetest.Response {
	return servicetest.Send(t, http.MethodPut, r.Admin+"/v1/overrides", "{"+fields+"}")
}

func TestTheAdminAPIOnEachKindOfRedis(t *testing.T) {
	for name, start := range map[string]func(*testing.T) []string{
		"cluster": func(t *testing.T) []string {
			return []string{"--redis", "redis+cluster://" + redistest.StartCluster(t).Masters[0].Addr}
		},
		"sentinel": func(t *testing.T) []string {
			return []string{"--redis", "redis+sentinel://" + redistest.StartSentinel(t).Watcher.Addr + "?master_name=" + redistest.SentinelName}
		},
		"tls": func(t *testing.T) []string {
			cert := redistest.NewCertificate(t)
			_, addr := redistest.StartTLS(t, cert)
			return []string{"--redis", "rediss://" + addr, "--redis-ca", cert.CertFile}
		},
		"the documented ACL": func(t *testing.T) []string {
			server := redistest.Start(t)
			server.Do(redistest.DocumentedUser(t, "../../docs/redis.md")...)
			return []string{"--redis", "redis://limiter:PASSWORD@" + server.Addr}
		},
	} {
		t.Run(name, func(t *testing.T) {
			args := append(start(t), "--redis-timeout", "3s", "--policy", servicetest.PolicyFile(t, twoADay))
			busy, idle := servicetest.Serve(t, args...), servicetest.Serve(t, args...)
			assert.Equal(t, 2, admitted(t, busy, "alice"))
			assert.Contains(t, servicetest.Fetch(t, idle.Admin+"/v1/lookup", "{"+alice+"}").Body, `"used":2,"remaining":0,`)
			idle.Await(t, "/v1/status", alice+`,"shadow":false,"count":18`)

			assert.Equal(t, 200, putOverride(t, idle, alice+`,"count":5,"for":"1h","reason":"a launch"`).Status)
			busy.Await(t, "/v1/overrides", "a launch")
			assert.Equal(t, 3, admitted(t, busy, "alice"), "usage is kept")
			assert.Equal(t, 2, admitted(t, busy, "bob"))
			assert.Contains(t, servicetest.Fetch(t, idle.Admin+"/v1/reset", "{"+alice+"}").Body, `"used":0,"remaining":5,`)
			assert.Equal(t, 5, admitted(t, busy, "alice"))

			assert.Equal(t, 200, servicetest.Send(t, http.MethodDelete, idle.Admin+"/v1/overrides?limit=api&key=alice", "").Status)
			busy.Await(t, "/v1/overrides", `"total":0`)
			servicetest.Fetch(t, idle.Admin+"/v1/reset", "{"+alice+"}")
			assert.Equal(t, 2, admitted(t, busy, "alice"))
			for _, logged := range []string{"set an override", "reset a key", "removed an override"} {
				assert.Contains(t, idle.Output(), `msg="`+logged+`" limit=api key=alice`)
			}
		})
	}
}

// ownAddress is not a loopback address, and exists only within [inOwnNetwork].
const ownAddress = "192.0.2.1"

// inOwnNetwork reports whether the test is in a network namespace that nothing else can reach. If not, it runs it again in one.
func inOwnNetwork(t *testing.T) bool {
	const marker = "RATELIMIT_TEST_NETWORK"
	if os.Getenv(marker) != "" {
		return true
	}
	unshare, ip := redistest.Program(t, "unshare"), redistest.Program(t, "ip")
	if out, err := exec.Command(unshare, "-rn", "true").CombinedOutput(); err != nil {
		t.Skipf("this user may not make a network namespace: %s", out)
	}
	script := ip + " link set lo up; " + ip + " address add " + ownAddress + " dev lo; " + marker + `=1 exec "$@"`
	out, err := exec.Command(unshare, "-rn", "sh", "-ec", script, "sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$").CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Contains(t, string(out), "--- PASS")
	return false
}

func TestOffLoopbackEveryAdminRequestNeedsTheToken(t *testing.T) {
	redistest.Program(t, "redis-server")
	if !inOwnNetwork(t) {
		return
	}
	const addr = ownAddress + ":8090"
	r := servicetest.ServeOn(t, redistest.Start(t), "--policy", servicetest.PolicyFile(t, twoADay), "--admin-listen", addr, "--admin-token", "s3cret", "--token", "callers")
	for _, c := range [][3]string{
		{"PUT", "/v1/overrides", "{" + alice + `,"count":0,"for":"1m"}`}, {"GET", "/v1/overrides"}, {"DELETE", "/v1/overrides", "{" + alice + "}"},
		{"POST", "/v1/lookup", "{" + alice + "}"}, {"POST", "/v1/reset", "{" + alice + "}"}, {"POST", "/v1/explain", `{"attributes":{}}`},
		{"POST", "/v1/search", `{"text":"alice"}`}, {"GET", "/v1/status"}, {"GET", "/v1/policy"}, {"GET", "/metrics"},
	} {
		var statuses []int
		for _, token := range []string{"", "callers", "s3cret"} {
			statuses = append(statuses, servicetest.Send(t, c[0], addr+c[1], c[2], "Authorization", "Bearer "+token).Status)
		}
		assert.Equal(t, []int{401, 401, 200}, statuses, c)
	}
	assert.NotContains(t, r.Output(), "s3cret")
}

func TestOverridesOutrankTheFileOnEveryFrontEndAndOutliveRedis(t *testing.T) {
	redis := redistest.Start(t)
	args := []string{"--redis", "redis://" + redis.Addr, "--envoy-config", servicetest.EnvoyDir(t), "--policy", servicetest.PolicyFile(t,
		"{name: api, key: [user], count: 2, period: 1d, overrides: [{match: {user: vip}, unlimited: true}]}, {name: site, match: {path: /site}, key: [ip], count: 9, period: 1d}")}
	first := servicetest.Serve(t, args...)
	for _, fields := range []string{
		`"limit":"api","key":"vip","count":0`, alice + `,"unlimited":true`, `"limit":"site","key":"2001:db8::7","count":0`, `"limit":"envoy/shop.user","key":"user=a","count":0`,
	} {
		require.Equal(t, 200, putOverride(t, first, fields+`,"for":"1h"`).Status, fields)
	}
	r := servicetest.Serve(t, args...)
	r.Await(t, "/v1/overrides", `"total":4`)
	check := func() {
		assert.Equal(t, []int{0, 20}, []int{admitted(t, r, "vip"), admitted(t, r, "alice")})
		assert.Equal(t, 429, servicetest.Fetch(t, r.Addr+"/v1/auth", "", "X-Forwarded-For", "2001:db8::8", "X-Forwarded-Uri", "/site").Status)
		assert.Equal(t, 429, servicetest.Fetch(t, r.Addr+"/json", `{"domain":"shop","descriptors":[{"entries":[{"key":"user","value":"a"}]}]}`).Status)
	}
	check()
	redis.Kill()
	check()
	refused := putOverride(t, r, alice+`,"count":1,"for":"1h"`)
	assert.Equal(t, 503, refused.Status)
	assert.Contains(t, refused.Body, "Redis is not accepting connections")

	redis.Start()
	servicetest.Serve(t, args...).Await(t, "/v1/overrides", `"total":4`)
}

func TestABadOverrideSaysWhyAndChangesNothing(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, twoADay))
	for fields, want := range map[string]string{
		alice + `,"count":5`:                                 `\"for\" must say`,
		alice + `,"count":5,"for":"1M"`:                      `\"for\" must say`,
		alice + `,"count":5,"for":"400d"`:                    "366 days",
		alice + `,"for":"1h"`:                                "give either",
		alice + `,"count":5,"unlimited":true,"for":"1h"`:     "give either",
		alice + `,"count":-1,"for":"1h"`:                     "count",
		alice + `,"count":5,"burst":9,"for":"1h"`:            "only buckets",
		alice + `,"cuont":5,"for":"1h"`:                      "cuont",
		`"limit":"apj","key":"alice","count":5,"for":"1h"`:   "no limit is named",
		`"limit":"api","count":5,"for":"1h"`:                 `\"key\"`,
		`"attributes":{"user":"alice"},"count":5,"for":"1h"`: `\"limit\"`,
	} {
		got := putOverride(t, r, fields)
		assert.Contains(t, []int{400, 404}, got.Status, fields)
		assert.Contains(t, got.Body, want)
	}
	assert.Equal(t, 404, servicetest.Send(t, http.MethodDelete, r.Admin+"/v1/overrides", "{"+alice+"}").Status)
	assert.Equal(t, 2, admitted(t, r, "alice"))
}

func TestLookingUpGivesTheFiguresThatApplyOrAsks(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, `
		{name: api, key: [user], algorithm: sliding_log, count: 5, period: 1d, overrides: [{match: {plan: pro}, count: 20}]},
		{name: login, match: {path: /login}, key: [ip], count: 1, period: 1d}`))
	const pro = `{"attributes":{"user":"alice","plan":"pro"}}`
	use := func(n int) {
		servicetest.Tally(n, func(int) int { return servicetest.Fetch(t, r.Addr+"/v1/allow", pro).Status })
	}
	use(8)
	assert.Regexp(t, `"used":8,.*"depends_on":{"attribute":"plan","values":\["pro"\]}`, servicetest.Fetch(t, r.Admin+"/v1/lookup", "{"+alice+"}").Body)
	assert.Regexp(t, `"allowed":true,"count":20,.*"used":8,"remaining":12,.*"source":"override 1 in the file \(plan is pro\)".*"unmatched":\[{"name":"login","why":"there is no path`,
		servicetest.Fetch(t, r.Admin+"/v1/explain", pro).Body)

	use(13)
	afterADenial := servicetest.Fetch(t, r.Admin+"/v1/lookup", "{"+alice+"}").Body
	assert.Contains(t, afterADenial, `"allowed":false,"count":20,`)
	assert.Contains(t, afterADenial, `"assumes":{"attribute":"plan","value":"pro"`)
	assert.NotContains(t, afterADenial, "depends_on")
}

func TestAKeyIsFoundHoweverItIsSpelled(t *testing.T) {
	r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t), "--policy", servicetest.PolicyFile(t, `
		{name: pair, key: [user, ip], count: 9, period: 1d},
		{name: page, key: [path], count: 9, period: 1d, overrides: [{match: {path: /export}, count: 2}]},
		{name: net, key: [ip], count: 9, period: 1d, overrides: [{match: {ip: "2001:db8::/32"}, count: 3}]}`))
	admin := func(path, body string) string { return servicetest.Fetch(t, r.Admin+path, body).Body }
	status := func(attributes string) int {
		return servicetest.Fetch(t, r.Addr+"/v1/allow", `{"attributes":{`+attributes+`}}`).Status
	}
	assert.Contains(t, admin("/v1/lookup", `{"limit":"page","key":"/export"}`), `"count":2,`)
	assert.Contains(t, admin("/v1/lookup", `{"limit":"net","key":"2001:db8::/64"}`), `"count":3,`)

	const zed = `"user":"z|d","ip":"2001:db9::2"`
	assert.Equal(t, 200, status(zed))
	putOverride(t, r, `"limit":"pair","key":"z\\|d|2001:DB9::1","count":0,"for":"1h"`)
	putOverride(t, r, `"limit":"page","key":"/foo/","count":0,"for":"1h"`)
	assert.Regexp(t, `^{"limits":\[{"name":"pair","allowed":false,[^}]*"used":1,`, admin("/v1/search", `{"text":"2001:db9::3"}`))
	assert.Equal(t, []int{429, 429}, []int{status(zed), status(`"path":"/foo"`)})
	assert.Contains(t, admin("/v1/search", `{"text":"z|d"}`), `{"limits":[{"name":"pair","allowed":false`)

	for _, target := range []string{`"limit":"pair","key":"a|b|c"`, `"limit":"envoy/shop.user","key":"plan=free|user=a"`, `"limit":"envoy/shop.user","key":"a"`} {
		assert.Equal(t, 400, putOverride(t, r, target+`,"count":0,"for":"1h"`).Status, target)
	}
}

func TestAResetLiftsABanThatOnlyAnOverrideHas(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, "{name: api, key: [user], count: 9, period: 1d, overrides: [{match: {user: alice}, count: 1, ban: 1h}]}"))
	assert.Equal(t, 1, admitted(t, r, "alice"))
	servicetest.Fetch(t, r.Admin+"/v1/reset", "{"+alice+"}")
	assert.Equal(t, 1, admitted(t, r, "alice"))
}

func TestARaisedBucketDrainsFasterAtOnce(t *testing.T) {
	r := servicetest.ServeOn(t, redistest.Start(t), "--policy", servicetest.PolicyFile(t, "{name: api, key: [user], count: 10, period: 1d, burst: 2}"))
	assert.Equal(t, 2, admitted(t, r, "alice"))
	putOverride(t, r, alice+`,"count":86400000,"for":"1h"`)
	time.Sleep(10 * time.Millisecond)
	assert.Equal(t, 200, r.Allow(t, "alice").Status)
}

func TestACredentialIsNotLoggedByAChange(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, "{name: api, key: [api_key], count: 2, period: 1d}"))
	const target = `"limit":"api","key":"s3cret"`
	putOverride(t, r, target+`,"count":5,"for":"1s"`)
	servicetest.Fetch(t, r.Admin+"/v1/reset", "{"+target+"}")
	require.Eventually(t, func() bool { return strings.Count(r.Output(), "key=sha256:") == 2 }, redistest.Patience, 20*time.Millisecond)
	assert.NotContains(t, r.Output(), "s3cret")
	r.Await(t, "/v1/overrides", `"total":0`)
}

func TestAdminLooksUpAndResetsButNotForOtherSites(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, `{name: api, key: [user], count: 2, period: 1h, overrides: [{match: {plan: pro}, period: 1d}]}, {name: all, count: 99, period: 30d}`))
	const pro, alice = `{"attributes":{"user":"alice","plan":"pro"}}`, "{" + alice + "}"
	servicetest.Fetch(t, r.Addr+"/v1/allow", pro)
	r.Allow(t, "alice")
	assert.Equal(t, 403, servicetest.Fetch(t, r.Admin+"/v1/reset", alice, "Origin", "https://elsewhere.example").Status)
	assert.Equal(t, 403, servicetest.Fetch(t, r.Admin+"/v1/reset", alice, "Host", "rebound.example").Status)
	assert.Equal(t, 404, servicetest.Fetch(t, r.Admin+"/v1/reset", `{"limit":"nope","key":""}`).Status)
	for _, unclear := range []string{
		`{"limit":"all"}`, `{"limit":"all","key":"bob"}`, `{"limit":"api","attributes":{"usr":"alice"}}`, `{"limit":"api","key":"alice","attributes":{"plan":"pro"}}`,
	} {
		assert.Equal(t, 400, servicetest.Fetch(t, r.Admin+"/v1/reset", unclear).Status, unclear)
	}
	assert.Contains(t, servicetest.Fetch(t, r.Admin+"/v1/lookup", alice).Body, `"remaining":1,`)
	assert.Contains(t, servicetest.Fetch(t, r.Admin+"/v1/reset", alice).Body, `"remaining":2,`)
	assert.Contains(t, servicetest.Fetch(t, r.Admin+"/v1/lookup", pro).Body, `"period_ms":86400000,"used":0,"remaining":2,`)
	servicetest.Fetch(t, r.Admin+"/v1/reset", pro)
	assert.Contains(t, servicetest.Fetch(t, r.Admin+"/v1/lookup", `{"limit":"all","key":""}`).Body, `"remaining":97,`)
}
