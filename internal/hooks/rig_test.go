package hooks_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var secrets = map[string]string{apptest.Billing: fakestripe.WebhookSecret, apptest.Email: fakeresend.WebhookSecret}

// rig takes both providers' events, and has a feed called "app".
type rig struct {
	*apptest.Rig
	daemon *apptest.Daemon
}

func newRig(t *testing.T, o apptest.Options) *rig {
	r := &rig{Rig: apptest.New(t, o)}
	r.Config.PublicListen = "127.0.0.1:0"
	r.ResendConfig().WebhookSecret, r.stripeConfig().WebhookSecret = secret.New(fakeresend.WebhookSecret), secret.New(fakestripe.WebhookSecret)
	r.Exec(`SELECT outbox.subscribe('app')`)
	return r
}

func (r *rig) stripeConfig() *stripe.Config {
	return r.Destination(apptest.Billing).Sender.(*stripe.Config)
}

func (r *rig) start() { r.daemon = r.Start() }

// restartIn starts the daemon again, with an environment.
func (r *rig) restartIn(environment string) {
	if r.daemon != nil {
		r.daemon.Stop()
	}
	r.Config.Environment = environment
	store, err := app.Open(r.T.Context(), r.Config)
	r.Must(err)
	r.T.Cleanup(store.Close)
	r.Store = store
}

func (r *rig) request(method, path string, header http.Header, body io.Reader) (status int, answer string) {
	r.T.Helper()
	req, err := http.NewRequestWithContext(r.T.Context(), method, r.daemon.PublicURL+path, body)
	r.Must(err)
	req.Header, req.Close = header, true
	reply, err := http.DefaultClient.Do(req)
	r.Must(err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	r.Must(err)
	return reply.StatusCode, strings.TrimSpace(string(text))
}

func (r *rig) sign(e eventlog.Event, secret string, at time.Time) http.Header {
	header, err := e.Header(secret, at)
	r.Must(err)
	return header
}

// post delivers events as their provider would, and returns the answer to the last.
func (r *rig) post(destination string, events ...eventlog.Event) (answer string) {
	r.T.Helper()
	if len(events) == 0 {
		r.T.Fatal("there is no event to post")
	}
	for _, e := range events {
		var status int
		status, answer = r.request(http.MethodPost, "/hooks/"+destination, r.sign(e, secrets[destination], time.Now()), bytes.NewReader(e.Body))
		if status != http.StatusOK {
			r.T.Fatalf("%s got %d %s", e.Type, status, answer)
		}
	}
	return answer
}

// deliver posts events twice, the second time backwards, and waits until all are dealt with.
func (r *rig) deliver(destination string, events ...eventlog.Event) {
	r.T.Helper()
	backwards := slices.Clone(events)
	slices.Reverse(backwards)
	r.post(destination, slices.Concat(backwards, events)...)
	r.awaitHints()
}

func (r *rig) openHints() int {
	return apptest.Value[int](r.Rig, `SELECT count(*) FROM outbox.hints WHERE forget_at IS NULL`)
}

func (r *rig) awaitHints() {
	r.T.Helper()
	r.Until("every event is dealt with", func() bool { return r.openHints() == 0 })
}

// altered is an event of its own, with one change to its body.
func (r *rig) altered(e eventlog.Event, old, replacement string) eventlog.Event {
	r.T.Helper()
	if !bytes.Contains(e.Body, []byte(old)) {
		r.T.Fatalf("%s is not in %s", old, e.Body)
	}
	id := e.ID + rand.Text()
	e.Body = []byte(strings.NewReplacer(old, replacement, e.ID, id).Replace(string(e.Body)))
	e.ID = id
	return e
}

func (r *rig) wantEvents(key string, want ...string) {
	r.T.Helper()
	got := apptest.Value[[]string](r.Rig, `SELECT ARRAY(SELECT event FROM outbox.provider_events WHERE dedupe_key = $1 ORDER BY 1)`, key)
	if !slices.Equal(got, want) {
		r.T.Errorf("%s has the events %q, want %q", key, got, want)
	}
}

// wantFeed takes the feed, and compares one message's events in it.
func (r *rig) wantFeed(key string, want ...string) {
	r.T.Helper()
	got := apptest.Value[[]string](r.Rig, `SELECT ARRAY(SELECT event FROM outbox.take_outcomes('app', 1000) WHERE dedupe_key = $1)`, key)
	if !slices.Equal(got, want) {
		r.T.Errorf("the feed has %q for %s, want %q", got, key, want)
	}
}

func (r *rig) operator() *ops.Operator { return app.Operator(r.Config, r.Store) }

// concern returns the zero value if nothing of that kind needs attention.
func (r *rig) concern(kind ops.Kind) ops.Concern {
	status, err := r.operator().Status(r.T.Context())
	r.Must(err)
	for _, c := range status.Attention() {
		if c.Kind == kind {
			return c
		}
	}
	return ops.Concern{}
}

// timeline is what show and the dashboard say of a message's events.
func (r *rig) timeline(key string) (lines string) {
	m, err := r.operator().Message(r.T.Context(), key)
	r.Must(err)
	for _, e := range m.History {
		lines += e.Outcome + " " + e.Detail + "\n"
	}
	return lines
}
