//go:build browser

package main

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dashboard/browsertest"
)

// desk is a site with real daemons, and a browser that is signed in to their dashboard.
type desk struct {
	*site
	tab  browsertest.Tab
	root string
	// holdNext makes the proxy keep back the reply to the next POST until the browser gives it up.
	holdNext atomic.Bool
	// answered counts the POSTs that a daemon has answered.
	answered atomic.Int64
}

func newDesk(t *testing.T) *desk {
	t.Parallel()
	return &desk{site: newSite(t, apptest.Options{})}
}

// signIn starts two daemons behind a proxy that gives them turns, as a load balancer
// would. So a double click, or an action and the page after it, never stays in one process.
func (d *desk) signIn(extraConfig string) {
	config := d.configWithTimeout("2m", "admin_token: "+adminToken+"\n"+extraConfig)
	var daemons []*url.URL
	for range 2 {
		address, err := url.Parse(d.start("run", "--config", config).url())
		d.Must(err)
		daemons = append(daemons, address)
	}
	var posts atomic.Int64
	proxy := d.Serve(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			turn := posts.Load()
			if r.In.Method == http.MethodPost {
				turn = posts.Add(1) - 1
			}
			r.SetURL(daemons[turn%2])
			r.Out.Host = r.In.Host
		},
		ModifyResponse: func(r *http.Response) error {
			if r.Request.Method != http.MethodPost {
				return nil
			}
			hold := d.holdNext.Swap(false)
			if d.answered.Add(1); hold {
				<-r.Request.Context().Done()
			}
			return nil
		},
	})
	d.root, d.tab = strings.Replace(proxy, "127.0.0.1", browsertest.Host, 1), browsertest.Start(d.T)
	d.tab.Expect("Needs attention", d.open("/sign-in?token="+adminToken))
}

// configWithTimeout writes a file in which endpoints have a timeout, and returns its path.
func (d *desk) configWithTimeout(timeout, extra string) string {
	return d.write(timeout+".yaml", strings.Replace(d.configText(), "endpoints:\n", "endpoints:\n  timeout: "+timeout+"\n", 1)+extra)
}

func (d *desk) open(path string) browsertest.Step { return chromedp.Navigate(d.root + path) }

func (d *desk) openMessage(key string) browsertest.Step {
	return d.open("/message?key=" + url.QueryEscape(key))
}

// doubleClick clicks twice over a slow link: the first click has had its effect, and
// `between` has returned, but the browser has no reply yet when the second comes.
func (d *desk) doubleClick(selector string, between func()) {
	d.T.Helper()
	at, before := d.tab.Centre(selector), d.answered.Load()
	d.holdNext.Store(true)
	d.tab.Go(at.Click(1), chromedp.Func(func(context.Context, *chromedp.Target) error {
		d.Until("the first click is answered", func() bool { return d.answered.Load() > before })
		between()
		return nil
	}), at.Click(2))
	if n := d.answered.Load() - before; n != 2 {
		d.T.Fatalf("the double click made %d requests", n)
	}
}

// expectBanner checks the banner that a tab shows.
func (d *desk) expectBanner(tab browsertest.Tab, texts ...string) {
	d.T.Helper()
	got := tab.Text(".banner")
	for _, text := range texts {
		if !strings.Contains(got, text) {
			d.T.Errorf("the banner lacks %q: %q", text, got)
		}
	}
}

// awaitIdle waits until nothing is left to send, so that a count of effects is final.
func (d *desk) awaitIdle() {
	d.T.Helper()
	d.Until("nothing is pending", func() bool { return d.Count("pending") == 0 })
}

// addFinished inserts a message that no daemon will touch until a person acts on it.
func (d *desk) addFinished(key, destination, payload, state string) {
	d.T.Helper()
	d.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state) VALUES ($1, $2, $3::text::json, $4)`, key, destination, payload, state)
}
