package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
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
	ctx, cancel := context.WithTimeout(context.Background(), 6*redistest.Patience)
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
	if !assert.Eventually(b, func() bool { return b.holds(expression) }, redistest.Patience, 50*time.Millisecond, expression) {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		b.Fatal("the page says: ", text)
	}
}

func (b *browser) sees(texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.seesIn("body", text)
	}
}

func (b *browser) seesIn(selector, text string) {
	b.Helper()
	b.await(element(selector) + ".innerText.includes(" + quote(text) + ")")
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func element(selector string) string { return "document.querySelector(" + quote(selector) + ")" }

func labelled(label string) string { return "[aria-label=" + strconv.Quote(label) + "]" }

// fill replaces the text in a field, by typing.
func (b *browser) fill(selector, keys string) {
	b.Helper()
	b.await("(" + element(selector) + ".focus(), " + element(selector) + ".select(), document.activeElement === " + element(selector) + ")")
	b.do(chromedp.KeyEvent(keys))
}

func (b *browser) search(text string) {
	b.Helper()
	b.fill("#query", text+kb.Enter)
	b.await("document.activeElement.id === 'verdict'")
}

// tabTo presses Tab until the focus is on an element whose label or text starts so.
func (b *browser) tabTo(label string) {
	b.Helper()
	for presses := 0; !b.holds("(document.activeElement.ariaLabel ?? document.activeElement.textContent).startsWith(" + strconv.Quote(label) + ")"); presses++ {
		require.Less(b, presses, 30, "Tab never reached %q", label)
		b.do(chromedp.KeyEvent(kb.Tab))
	}
}

// press clicks a button, once it can be.
func (b *browser) press(selector string) {
	b.Helper()
	b.await(element(selector) + ".checkVisibility() && !" + element(selector) + ".disabled")
	require.True(b, b.holds(element(selector)+".click() ?? true"))
}

func (b *browser) look(name, scheme string, width int64) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b, err)
	b.do(chromedp.EmulateViewport(width, 700))
	assert.True(b, b.holds("document.documentElement.scrollWidth <= innerWidth"), "%s scrolls sideways", name)
	if *screenshots != "" {
		b.do(chromedp.EmulateViewport(width, 1150))
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		require.NoError(b, err)
		require.NoError(b, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600))
	}
}
