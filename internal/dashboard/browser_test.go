//go:build browser

package dashboard_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dev"
)

// host stands for the loopback address. Unlike that, it is not a secure context,
// so the browser treats it as it does a server reached over plain HTTP.
const host = "dashboard.test"

// startDev runs the dev command's world, and returns the link that it prints.
func startDev(t *testing.T) *url.URL {
	links, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		defer close(links)
		ended <- dev.Run(t.Context(), dev.Options{Listen: "127.0.0.1:0", Log: slog.New(slog.NewTextHandler(t.Output(), nil)), Say: func(line string) {
			if link, ok := strings.CutPrefix(line, "Dashboard:"); ok {
				links <- strings.TrimSpace(link)
			}
		}})
	}()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	link, err := url.Parse(<-links)
	if err != nil || link.Port() == "" {
		t.Fatalf("dev printed no link: %v", err)
	}
	link.Host = host + ":" + link.Port()
	return link
}

type browser struct {
	*apptest.Rig
	ctx context.Context
}

func startBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP "+host+" 127.0.0.1, MAP * ~NOTFOUND"), chromedp.StartTimeout(apptest.Patience))
	ctx, cancel := context.WithTimeout(context.Background(), 3*apptest.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := browser{&apptest.Rig{T: t}, ctx}
	b.Must(chromedp.Do(ctx, chromedp.EmulateViewport(1200, 700)))
	return b
}

func read[T any](b browser, expression string) T {
	b.T.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	b.Must(err)
	return value
}

// goTo does steps that lead to a page, and returns its text.
func (b browser) goTo(steps ...chromedp.Action[chromedp.Void]) string {
	b.T.Helper()
	_, err := chromedp.RunResponse(b.ctx, steps...)
	b.Must(err)
	return read[string](b, "document.body.innerText")
}

func (b browser) expect(text string, steps ...chromedp.Action[chromedp.Void]) {
	b.T.Helper()
	if got := b.goTo(steps...); !strings.Contains(got, text) {
		b.T.Fatalf("the page lacks %q:\n%s", text, got)
	}
}

// inspect checks that the page fits a phone and a desktop. The screenshots are
// kept by go test -artifacts.
func (b browser) inspect(name string) {
	b.T.Helper()
	for _, view := range []struct {
		width  int64
		scheme string
	}{{360, "dark"}, {1200, "light"}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		b.Must(err)
		b.Must(chromedp.Do(b.ctx, chromedp.EmulateViewport(view.width, 700)))
		if wide := read[[]string](b, `[...document.querySelectorAll('html, .card')].filter(e => e.scrollWidth > e.clientWidth).map(e => e.tagName)`); len(wide) > 0 {
			b.T.Errorf("at %d pixels, %s overflows in %v", view.width, name, wide)
		}
		if dark := read[bool](b, `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`); dark != (view.scheme == "dark") {
			b.T.Errorf("%s is not %s", name, view.scheme)
		}
		image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		b.Must(err)
		b.Must(os.WriteFile(filepath.Join(b.T.ArtifactDir(), fmt.Sprintf("%s-%d.png", name, view.width)), image, 0o600))
	}
}

func click(selector string) chromedp.Action[chromedp.Void] {
	return chromedp.Click(chromedp.CSS(selector))
}

func fill(name, text string) chromedp.Action[chromedp.Void] {
	return chromedp.SendKeys(chromedp.CSS("[name="+name+"]"), text)
}

func TestNewUserFindsAndSettlesTheUnknownCharge(t *testing.T) {
	link, b := startDev(t), startBrowser(t)
	root, console := "http://"+link.Host, chromedp.Console(b.ctx)

	b.expect("Needs attention", chromedp.Navigate(link.String()))
	if address := read[string](b, "location.href"); address != root+"/" {
		t.Errorf("the address bar shows %s", address)
	}
	b.expect("Admin token", click(`[action="/sign-out"] button`))
	b.inspect("sign-in")
	b.expect("Needs attention", fill("token", link.Query().Get("token")), click("button"))
	for _, concern := range []string{"demo/invoice/4182", "failed message", "ordering key", "ep_demo_", "4 periods missed"} {
		b.Until("the overview shows "+concern, func() bool {
			time.Sleep(100 * time.Millisecond) // Reloading flat out would starve the daemon.
			return strings.Contains(b.goTo(chromedp.Reload()), concern)
		})
	}
	b.inspect("overview")

	b.expect("Look in Stripe", click(`.concerns a[href*="4182"]`))
	b.inspect("message")
	b.expect("Record this charge as paid?", click(`[value=sent]`), fill("reason", "seen at Stripe"), click("#resolve"))
	b.inspect("confirm")
	b.expect("as sent: seen at Stripe", click("#confirm"))

	for _, page := range [][3]string{
		{"day", "/?span=24h", "Sent, 24 h"},
		{"messages", "/messages", "demo/receipt/"},
		{"long", "/messages?q=cus_" + strings.Repeat("W", 250), "No messages match"},
		{"blocked", messagePath("demo/order/77/paid"), "waits behind demo/order/77/created"},
		{"destinations", "/destinations", "demo-warehouse"},
		{"endpoints", "/endpoints", "disabled"},
		{"jobs", "/jobs", "4 missed"},
		{"job", "/job?name=demo-daily-export", "the bucket is full"},
	} {
		b.expect(page[2], chromedp.Navigate(root+page[1]))
		b.inspect(page[0])
	}

	// One violation on purpose marks the end, and shows that any other would have been heard.
	read[bool](b, `!!document.head.appendChild(Object.assign(document.createElement('img'), {src: 'data:,the-end'}))`)
	for message, err := range console {
		b.Must(err)
		if strings.Contains(message.Text, "Content Security Policy") {
			if strings.Contains(message.Text, "the-end") {
				return
			}
			t.Error(message.Text)
		}
	}
}
