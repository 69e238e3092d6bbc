package e2e

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

var overrideFor = flag.Duration("override-for", 10*time.Second, "how long the override that the operator sets lasts")

func openPage(t *testing.T, r *servicetest.Replica) *browser {
	b := newBrowser(t)
	b.do(chromedp.Navigate("http://" + r.Admin))
	return b
}

// ask makes some requests with the same attributes, and counts their statuses.
func ask(t *testing.T, r *servicetest.Replica, n int, attributes string) map[int]int {
	return servicetest.Tally(n, func(int) int {
		return servicetest.Fetch(t, r.Addr+"/v1/allow", `{"attributes":{`+attributes+`}}`).Status
	})
}

func TestAnOperatorFindsWhyACustomerIsBlockedAndLetsThemThrough(t *testing.T) {
	var limits []string
	for i := range 58 {
		limits = append(limits, fmt.Sprintf("{name: route-%02d, match: {path: /route/%d}, key: [user], count: 100, period: 1m}", i, i))
	}
	limits = slices.Insert(limits, 52,
		"{name: exports, match: {path: /export}, key: [user], algorithm: sliding_log, count: 5, period: 1d, overrides: [{match: {plan: pro}, count: 20}]}",
		"{name: trial, match: {path: /route/*}, key: [user], count: 30, period: 1h, shadow: true}")
	redis, file := redistest.Start(t), servicetest.PolicyFile(t, strings.Join(limits, ","))
	busy, idle := servicetest.ServeOn(t, redis, "--policy", file), servicetest.ServeOn(t, redis, "--policy", file)

	const alice = `"user":"alice","plan":"pro","path":"/export"`
	for i := range 15 { // so that she is not among the noisiest
		ask(t, busy, 10+i, fmt.Sprintf(`"user":"crawler-%d","path":"/export"`, i))
	}
	ask(t, busy, 60, `"user":"bob","path":"/route/7"`)
	assert.Equal(t, map[int]int{200: 20, 429: 1}, ask(t, busy, 21, alice))
	idle.Await(t, "/v1/status", "crawler-14")

	b := openPage(t, idle)
	b.seesIn("#replicas strong", "2")
	b.seesIn("#limits li:first-child", "95 allowed, 181 denied")
	b.seesIn("#limits li:nth-child(2)", "30 would be denied")
	b.await(element("path.denied") + ".getBBox().height > 0")
	assert.False(t, b.holds(element("#denied")+".innerText.includes('alice')"))

	b.search("alice")
	b.sees("Blocked by exports.", "0 of 20 left", "20 per 1 d, from override 1 in the file (plan is pro)", "When last denied they had the plan pro.")
	b.look("wide-light", "light", 1060)
	b.look("narrow-dark", "dark", 340)

	b.tabTo("Override exports for alice")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.fill("[name=count]", "50")
	b.fill("[name=for]", "soon")
	b.fill("[name=reason]", "a migration"+kb.Enter)
	b.seesIn("#editor", "must say how long")
	b.look("narrow-light", "light", 340)
	b.fill("[name=for]", overrideFor.String()+kb.Enter)
	b.sees("Not blocked.", "30 of 50 left")
	set := time.Now()
	busy.Await(t, "/v1/overrides", "a migration")
	for _, r := range []*servicetest.Replica{busy, idle} {
		assert.Equal(t, map[int]int{200: 3}, ask(t, r, 3, alice))
	}
	b.seesIn("#overrides", "a migration")
	b.look("wide-dark", "dark", 1060)

	time.Sleep(time.Until(set.Add(*overrideFor)))
	for _, r := range []*servicetest.Replica{busy, idle} {
		assert.Equal(t, map[int]int{429: 1}, ask(t, r, 1, alice))
	}
	b.sees("Blocked by exports.")
	b.fill("#filter", "route-57")
	b.await(element("#limits") + ".children.length === 1")
	assert.True(t, b.holds(`performance.getEntriesByType("resource").every((e) => e.name.startsWith(location.origin))`))
}

func TestThePageAsksForWhatDecidesALimit(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, "{name: api, key: [user], algorithm: sliding_log, count: 5, period: 1d, overrides: [{match: {plan: pro}, count: 20}]}"))
	ask(t, r, 8, `"user":"alice","plan":"pro"`)
	b := openPage(t, r)
	b.search("alice")
	b.sees("Whether they are blocked depends on their plan.", "8 used")
	b.press("#findings .choices button")
	b.sees("Not blocked.", "12 of 20 left")
}

func TestAResetIsOfWhatIsShownAndHappensOnce(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t,
		"{name: daily, key: [user], count: 2, period: 1d}, {name: weekly, key: [user], count: 2, period: 7d}, {name: all, count: 99, period: 30d}"))
	ask(t, r, 3, `"user":"alice"`)
	resets := func() int { return strings.Count(r.Output(), "reset a key") }
	b := openPage(t, r)

	b.search("alcie")
	b.sees("This key has no usage under any limit.")
	b.search("alice")
	b.sees("Blocked by weekly and daily.")
	b.fill("#query", "bob")
	assert.False(t, b.holds(element(labelled("Reset daily for alice"))+".checkVisibility()"), "no button is left for the earlier key")

	b.search("alice")
	daily := element(labelled("Reset daily for alice"))
	require.True(t, b.holds("("+daily+".click(), "+daily+".click(), true)"))
	b.sees("Reset under daily.", "Blocked by weekly.")
	r.AwaitLog(t, "reset a key")

	everyone := `[aria-label^="Reset all for"]`
	require.True(t, b.holds("window.confirm = (question) => (window.asked = question, false)"))
	b.press(everyone)
	b.await("asked.includes('for everyone?')")
	assert.Equal(t, 1, resets())
	require.True(t, b.holds("window.confirm = () => true"))
	b.press(everyone)
	b.sees("Reset under all.", "99 of 99 left")
}

func TestKeysAreTextAndPeriodsAreExact(t *testing.T) {
	r := servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, "{name: a, key: [user], count: 0, period: 150s}, {name: b, key: [customer], count: 9, period: 60h}"))
	long, markup := strings.Repeat("long", 74)+"tail", "<img src=x onerror=alert(1)>"
	r.Allow(t, long)
	r.Allow(t, markup)
	b := openPage(t, r)
	b.sees("per 2 min 30 s", "per 2 d 12 h", long, markup, "2 had no customer, and shared one quota")
	b.press(labelled("Look up " + long + " under a"))
	b.sees("Blocked by a.")
	b.look("long-key", "light", 340)
	assert.True(t, b.holds("document.images.length === 0"))

	place := element(labelled("Look up "+markup+" under a")) + ".closest('li')"
	require.True(t, b.holds("window.before = ["+place+".offsetTop]"))
	ask(t, r, 9, `"user":"noisier"`)
	b.seesIn("#denied", "noisier")
	assert.True(t, b.holds("before[0] === "+place+".offsetTop"), "a new row moves no button")
}

func TestAShadowLimitsPastKeepsItsMeaning(t *testing.T) {
	file := servicetest.PolicyFile(t, "{name: trial, key: [user], count: 2, period: 1d, shadow: true}")
	r := servicetest.Serve(t, "--policy", file)
	ask(t, r, 7, `"user":"alice"`)
	b := openPage(t, r)
	b.seesIn("#limits", "2 allowed, 5 would be denied")

	require.NoError(t, os.WriteFile(file, []byte("limits: [{name: trial, key: [user], count: 2, period: 1d}]"), 0o600))
	b.await(element("#limits .shadow-tag") + ".hidden")
	ask(t, r, 1, `"user":"alice"`)
	b.seesIn("#limits", "2 allowed, 1 denied, 5 would be denied")
	require.NoError(t, os.WriteFile(file, []byte("limits: []"), 0o600))
	b.sees("Not in this replica's files", "2 allowed, 1 denied, 5 would be denied")
	assert.True(t, b.holds("getComputedStyle("+element("path.shadow")+").fill !== getComputedStyle("+element("path.denied")+").fill"))
}

func TestThePageThroughAnOutageAndBrokenFiles(t *testing.T) {
	redis, envoyDir := redistest.Start(t), servicetest.EnvoyDir(t)
	file := servicetest.PolicyFile(t, "{name: api, key: [user], count: 2, period: 1d}")
	r := servicetest.ServeOn(t, redis, "--policy", file, "--envoy-config", envoyDir, "--fallback", "deny_all")
	b := openPage(t, r)
	b.sees("Healthy")

	redis.Kill()
	require.NoError(t, os.WriteFile(file, []byte("limits: [{title: a}]"), 0o600))
	redistest.WriteFile(t, envoyDir, "shop.yaml", "domain: shop\nbogus: 1")
	assert.Equal(t, map[int]int{503: 4}, ask(t, r, 4, `"user":"alice"`))
	b.search("user=alice")
	b.sees("All requests are refused (deny_all).", "Redis is not accepting connections.", "4 refused", "Refused while Redis is unavailable", "title: unknown field", "bogus")
	b.press(labelled("Override api for alice"))
	b.fill("[name=count]", "9")
	b.fill("[name=reason]", "why not"+kb.Enter)
	b.seesIn("#editor", "cannot be changed now")
	b.press("#editor-cancel")
	b.look("trouble", "dark", 1060)
	assert.False(t, b.holds(`/dial tcp|ratelimit:/.test(document.body.innerText)`))

	redis.Start()
	b.sees("Healthy", "2 of 2 left")
	assert.False(t, b.holds(`/unavailable/i.test(document.body.innerText)`))
}

func TestTheVerdictTakesTheFocusThoughARefreshOvertakesTheSearch(t *testing.T) {
	b := openPage(t, servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, "{name: api, key: [user], count: 2, period: 1d}")))
	b.seesIn("#limits", "api")
	// The first search is answered after the second is sent, and before that is answered.
	require.True(t, b.holds(`(() => {
		const send = fetch;
		let answerFirst;
		return window.fetch = (path, options) => {
			if (!String(path).endsWith("search")) return send(path, options);
			if (answerFirst) return answerFirst().then(() => new Promise((go) => setTimeout(go, 200))).then(() => send(path, options));
			return new Promise((answer) => answerFirst = () => send(path, options).then(answer));
		};
	})()`))
	b.search("user=alice")
	b.seesIn("#verdict", "no usage")
}

func TestAWrongTokenIsRefusedEvenAfterAReload(t *testing.T) {
	b := openPage(t, servicetest.Serve(t, "--admin-token", "s3-cret"))
	b.fill("#token", "s3–cret"+kb.Enter)
	b.sees("That token was refused")
	b.do(chromedp.Reload())
	b.sees("That token was refused", "Admin token")
	b.fill("#token", "s3-cret"+kb.Enter)
	b.sees("Why is this customer limited?")
}
