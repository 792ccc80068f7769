//go:build browser

// Package browsertest drives the dashboard in headless Chromium, as a person would.
package browsertest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

// Host stands for the loopback address, and no other name resolves. Unlike that address, it is
// not a secure context, so the browser treats it as it does a server reached over plain HTTP.
const Host = "dashboard.test"

// The sizes of the window, in pixels.
const (
	Phone, Desktop = 360, 1200
	Height         = 700
)

// patience is how long a tab waits for one step. It is no measure of speed.
const patience = time.Minute

// Step is something done in a tab.
type Step = chromedp.Action[chromedp.Void]

// Tab is one tab of a browser. A step that fails ends the test.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// Start starts a browser with no cookies, which the test's clean-up ends.
func Start(t testing.TB) Tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP "+Host+" 127.0.0.1, MAP * ~NOTFOUND"), chromedp.StartTimeout(patience))
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancel)
	return Tab{t, ctx}.NewTab()
}

// NewTab opens another tab, which shares this one's cookies.
func (b Tab) NewTab() Tab {
	ctx, cancel := chromedp.NewContext(b.ctx)
	b.t.Cleanup(cancel)
	// The first call opens the tab, which then lasts only as long as that call's context.
	b.must(chromedp.Do(ctx, chromedp.EmulateViewport(Desktop, Height)))
	return Tab{b.t, ctx}
}

// For is the same tab, for a subtest.
func (b Tab) For(t testing.TB) Tab { return Tab{t, b.ctx} }

// Context is for calls to chromedp itself.
func (b Tab) Context() context.Context { return b.ctx }

func (b Tab) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// front brings the tab to the front, since one behind is not drawn, and returns the context for a step.
func (b Tab) front() context.Context {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	b.t.Cleanup(cancel)
	b.must(chromedp.Do(ctx, chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
		return t.Call(ctx, page.CommandBringToFront, nil, nil)
	})))
	return ctx
}

// Do does steps, and waits for no page.
func (b Tab) Do(steps ...Step) {
	b.t.Helper()
	b.must(chromedp.Do(b.front(), steps...))
}

// Read evaluates JavaScript, which the page's own policy does not prevent.
func Read[T any](b Tab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.front(), chromedp.Evaluate[T](expression))
	b.must(err)
	return value
}

// Text is the text of the first element that a selector finds, or empty.
func (b Tab) Text(selector string) string {
	b.t.Helper()
	return Read[string](b, fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))
}

// Go does steps that lead to a page, and returns its text. It goes by the document,
// not by a response: Back may need none, and a double click makes two.
func (b Tab) Go(steps ...Step) string {
	b.t.Helper()
	mark := time.Now().UnixNano()
	Read[string](b, fmt.Sprintf(`window.left = "%d"`, mark))
	b.Do(steps...)
	for ctx := b.front(); ; time.Sleep(10 * time.Millisecond) {
		// This fails while one document replaces another.
		arrived, _ := chromedp.Run(ctx, chromedp.Evaluate[bool](fmt.Sprintf(`window.left != "%d" && document.readyState == "complete"`, mark)))
		if arrived {
			return b.Text("body")
		}
		b.must(ctx.Err())
	}
}

// Expect is Go for a page that must hold a text.
func (b Tab) Expect(text string, steps ...Step) {
	b.t.Helper()
	if got := b.Go(steps...); !strings.Contains(got, text) {
		b.t.Fatalf("the page lacks %q:\n%s", text, got)
	}
}

// Inspect checks that the page fits a phone and a desktop. The screenshots are
// kept by go test -artifacts.
func (b Tab) Inspect(name string) {
	b.t.Helper()
	for _, view := range []struct {
		width  int64
		scheme string
	}{{Phone, "dark"}, {Desktop, "light"}} {
		_, err := chromedp.Call(b.front(), emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		b.must(err)
		b.Do(chromedp.EmulateViewport(view.width, Height))
		if wide := Read[[]string](b, `[...document.querySelectorAll('html, .card')].filter(e => e.scrollWidth > e.clientWidth).map(e => e.tagName)`); len(wide) > 0 {
			b.t.Errorf("at %d pixels, %s overflows in %v", view.width, name, wide)
		}
		if dark := Read[bool](b, `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`); dark != (view.scheme == "dark") {
			b.t.Errorf("%s is not %s", name, view.scheme)
		}
		image, err := chromedp.Run(b.front(), chromedp.FullScreenshot(100))
		b.must(err)
		b.must(os.WriteFile(filepath.Join(b.t.ArtifactDir(), fmt.Sprintf("%s-%d.png", name, view.width)), image, 0o600))
	}
}
