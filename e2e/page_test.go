package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

var screenshots = flag.String("screenshots", "", "write pictures of the admin page to this `directory`")

type browser struct {
	*testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	// These defaults turn off background networking, and the sandbox only for root.
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(redistest.Program(t, "chromium")),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 4*redistest.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return &browser{t, ctx}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, steps...))
}

func (b *browser) holds(expression string) bool {
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
	return err == nil && result
}

func (b *browser) await(expression string) {
	b.Helper()
	require.Eventually(b, func() bool { return b.holds(expression) }, redistest.Patience, 50*time.Millisecond, expression)
}

func (b *browser) sees(text string) {
	b.Helper()
	quoted, _ := json.Marshal(text)
	b.await("document.body.innerText.includes(" + string(quoted) + ")")
}

// tabTo presses Tab until the focus is on an element whose label or text starts so.
func (b *browser) tabTo(label string) {
	b.Helper()
	for presses := 0; !b.holds("(document.activeElement.ariaLabel ?? document.activeElement.textContent).startsWith(" + strconv.Quote(label) + ")"); presses++ {
		require.Less(b, presses, 30, "Tab never reached %q", label)
		b.do(chromedp.KeyEvent(kb.Tab))
	}
}

// press clicks a button wherever it is, since rows change places as their counts do.
func (b *browser) press(label string) {
	b.Helper()
	require.True(b, b.holds(`document.querySelector('[aria-label="`+label+`"]').click() ?? true`), label)
}

func (b *browser) look(name, scheme string, width int64) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b, err)
	b.do(chromedp.EmulateViewport(width, 700))
	assert.True(b, b.holds("document.documentElement.scrollWidth <= innerWidth"), "%s scrolls sideways", name)
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b, err)
		require.NoError(b, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600))
	}
}

func TestAnOperatorFindsABlockedKeyAndResetsIt(t *testing.T) {
	b, redis := newBrowser(t), redistest.Start(t)
	file := servicetest.PolicyFile(t, "{name: api, key: [user], count: 20, period: 1d}, {name: api-stricter, key: [user], count: 5, period: 1d, shadow: true}")
	r := servicetest.ServeOn(t, redis, "--policy", file, "--envoy-config", servicetest.EnvoyDir(t), "--admin-token", "s3cret")
	const markup = "<img src=x onerror=alert(1)>"
	servicetest.Tally(200, func(i int) int { return r.Allow(t, []string{"alice", "alice", markup}[i%3]).Status })

	var traffic sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer traffic.Wait()
	defer stop()
	traffic.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			r.Allow(t, []string{"crawler-7", "user-" + strconv.Itoa(i), "user-" + strconv.Itoa(i)}[i%3])
			servicetest.Fetch(t, r.Addr+"/json", `{"domain":"shop","descriptors":[{"entries":[{"key":"user","value":"`+strconv.Itoa(i)+`"}]}]}`)
			time.Sleep(time.Duration(10+i/40%4*8) * time.Millisecond)
		}
	})

	assert.Equal(t, 401, servicetest.Fetch(t, r.Admin+"/v1/status", "").Status)
	b.do(chromedp.Navigate("http://" + r.Admin))
	b.sees("Admin token")
	b.do(chromedp.KeyEvent("wrong" + kb.Enter))
	b.sees("That token was refused")
	b.do(chromedp.KeyEvent("s3cret" + kb.Enter))
	for _, text := range []string{"Healthy", "envoy/shop.user", "would be denied", markup} {
		b.sees(text)
	}
	assert.True(t, b.holds("document.images.length === 0"))
	b.await(`document.querySelector("path.denied").getBBox().height > 0`)
	if *screenshots != "" {
		time.Sleep(30 * time.Second) // for a fuller chart
	}

	b.tabTo("Look up alice under api-stricter")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.sees("Would be blocked for")
	b.press("Look up alice under api")
	b.sees("Blocked for")
	b.look("light", "light", 1060)
	b.look("narrow", "dark", 340)
	assert.Equal(t, 429, r.Allow(t, "alice").Status)
	b.do(chromedp.SendKeys("#lookup-key", "nobody"+kb.Enter))
	b.sees("Not blocked under api: 20 of 20 left")
	b.press("Look up alice under api")
	b.sees("under api: 0 of 20 left")
	b.tabTo("Reset this key")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.sees("Reset. Not blocked under api: 20 of 20 left")
	assert.Equal(t, 200, r.Allow(t, "alice").Status)

	redis.Kill()
	require.NoError(t, os.WriteFile(file, []byte("limits: [{title: a}]"), 0o600))
	b.sees("Unavailable")
	b.sees("title: unknown field")
	b.look("trouble", "dark", 1060)
	assert.True(t, b.holds(`performance.getEntriesByType("resource").every((e) => e.name.startsWith(location.origin))`))
}

func TestThePageShowsRequestsThatLackTheirKey(t *testing.T) {
	b, r := newBrowser(t), servicetest.Serve(t, "--policy", servicetest.PolicyFile(t, "{name: api, key: [customer], count: 20, period: 1d}"))
	servicetest.Tally(3, func(int) int { return r.Allow(t, "alice").Status })
	b.do(chromedp.Navigate("http://" + r.Admin))
	b.sees("3 had no customer, and shared one quota")
}
