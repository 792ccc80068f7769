//go:build browser

package dashboard_test

import (
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dashboard/browsertest"
	"github.com/outbox-dispatcher/dispatcher/internal/dev"
)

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
	link.Host = browsertest.Host + ":" + link.Port()
	return link
}

func TestNewUserFindsAndSettlesTheUnknownCharge(t *testing.T) {
	link, b, rig := startDev(t), browsertest.Start(t), &apptest.Rig{T: t}
	root, console := "http://"+link.Host, chromedp.Console(b.Context())

	b.Expect("Needs attention", chromedp.Navigate(link.String()))
	if address := browsertest.Read[string](b, "location.href"); address != root+"/" {
		t.Errorf("the address bar shows %s", address)
	}
	b.Expect("Admin token", browsertest.Click(`[action="/sign-out"] button`))
	b.Inspect("sign-in")
	b.Expect("Needs attention", browsertest.Fill("token", link.Query().Get("token")), browsertest.Click("button"))
	for _, concern := range []string{"demo/invoice/4182", "failed message", "ordering key", "ep_demo_", "4 periods missed"} {
		rig.Until("the overview shows "+concern, func() bool {
			time.Sleep(100 * time.Millisecond) // Reloading flat out would starve the daemon.
			return strings.Contains(b.Go(chromedp.Reload()), concern)
		})
	}
	b.Inspect("overview")

	b.Expect("Look in Stripe", browsertest.Click(`.concerns a[href*="4182"]`))
	b.Inspect("message")
	b.Expect("Record this charge as paid?", browsertest.Click(`[value=sent]`), browsertest.Fill("reason", "seen at Stripe"), browsertest.Click("#resolve"))
	b.Inspect("confirm")
	b.Expect("as sent: seen at Stripe", browsertest.Click("#confirm"))

	for _, page := range [][3]string{
		{"day", "/?span=24h", "Sent, 24 h"},
		{"attention", "/attention", "4 periods missed"},
		{"messages", "/messages", "demo/receipt/"},
		{"long", "/messages?q=cus_" + strings.Repeat("W", 250), "No messages match"},
		{"blocked", messagePath("demo/order/77/paid"), "waits behind demo/order/77/created"},
		{"destinations", "/destinations", "demo-warehouse"},
		{"endpoints", "/endpoints", "disabled"},
		{"jobs", "/jobs", "4 missed"},
		{"job", "/job?name=demo-daily-export", "the bucket is full"},
	} {
		b.Expect(page[2], chromedp.Navigate(root+page[1]))
		b.Inspect(page[0])
	}

	// One violation on purpose marks the end, and shows that any other would have been heard.
	browsertest.Read[bool](b, `!!document.head.appendChild(Object.assign(document.createElement('img'), {src: 'data:,the-end'}))`)
	for message, err := range console {
		rig.Must(err)
		if strings.Contains(message.Text, "Content Security Policy") {
			if strings.Contains(message.Text, "the-end") {
				return
			}
			t.Error(message.Text)
		}
	}
}
