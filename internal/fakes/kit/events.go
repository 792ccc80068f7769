package kit

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

type event struct {
	ID       string `json:"id"`
	Provider word   `json:"provider"`
	Type     string `json:"type"`
	// Key is that of the email or the charge, also in an event about a refund.
	Key  string          `json:"key"`
	Body json.RawMessage `json:"body"`
}

var eventFilters = filters[event]{
	"key":      func(e event, key string) bool { return isKey(e.Key, key) },
	"provider": func(e event, provider string) bool { return strings.EqualFold(string(e.Provider), provider) },
	"type":     func(e event, eventType string) bool { return strings.EqualFold(e.Type, eventType) },
}

func (f *Fakes) allEvents() (all []event) {
	// The events are read first, so that each one's object is known below.
	logs := map[word][]eventlog.Event{Resend: f.Resend.Events().All(), Stripe: f.Stripe.Events().All()}
	keys := map[string]string{}
	for _, e := range f.Resend.Emails() {
		keys[e.ID] = e.Key
	}
	for _, intent := range f.Stripe.AllIntents() {
		keys[intent.ID] = intent.BillingKey
	}
	for _, provider := range []word{Resend, Stripe} {
		for _, e := range logs[provider] {
			all = append(all, event{e.ID, provider, e.Type, dedupeKey(keys[e.About]), e.Body})
		}
	}
	return all
}

// Target is where a provider's events go.
type Target struct {
	Provider word   `json:"provider"`
	URL      string `json:"url"`
	// Secret replaces the fake's own signing secret.
	Secret string `json:"secret"`
}

var signing = map[word]struct {
	secret string
	sign   func(eventlog.Event, string, time.Time) (http.Header, error)
}{
	Resend: {fakeresend.WebhookSecret, fakeresend.Sign},
	Stripe: {fakestripe.WebhookSecret, fakestripe.Sign},
}

// complete checks the target, and fills in its secret.
func (t *Target) complete() error {
	if err := t.Provider.oneOf("provider", Resend, Stripe); err != nil {
		return err
	}
	t.URL, t.Secret = strings.TrimSpace(t.URL), cmp.Or(strings.TrimSpace(t.Secret), signing[t.Provider].secret)
	if err := eventlog.CheckURL(t.URL); err != nil {
		return bad("url: %v", err)
	}
	if _, err := signing[t.Provider].sign(eventlog.Event{}, t.Secret, time.Now()); err != nil {
		return bad("secret: %v", err)
	}
	return nil
}

type sending struct {
	Target
	// IDs are sent in this order, and may repeat. Without them, all are sent, oldest first.
	IDs []string `json:"ids"`
}

type delivery struct {
	ID     string `json:"id"`
	Type   string `json:"type"`
	Status int    `json:"status"`
}

// sendEvents posts each event once, and waits for its reply.
func (f *Fakes) sendEvents(ctx context.Context, r sending) ([]delivery, error) {
	if err := r.complete(); err != nil {
		return nil, err
	}
	all := f.events(r.Provider).All()
	chosen := all
	if r.IDs != nil {
		chosen = nil
		for _, id := range r.IDs {
			at := slices.IndexFunc(all, func(e eventlog.Event) bool { return e.ID == id })
			if at < 0 {
				return nil, problem{http.StatusNotFound, fmt.Sprintf("ids: %s has no event %q; GET /api/events lists them", r.Provider, id)}
			}
			chosen = append(chosen, all[at])
		}
	}
	sent := []delivery{}
	for _, e := range chosen {
		status, err := e.Post(ctx, r.URL, r.Secret)
		if err != nil {
			return nil, problem{http.StatusBadGateway, fmt.Sprintf("sent %d of %d events, and then: %v", len(sent), len(chosen), err)}
		}
		sent = append(sent, delivery{e.ID, e.Type, status})
	}
	return sent, nil
}

type forward struct {
	target Target
	// stop returns once nothing more is posted.
	stop func()
}

// Forward posts a provider's events, past and future, until each gets a 2xx. It replaces
// the provider's earlier target. With no URL, it only stops that.
func (k *Kit) Forward(to Target) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if to.URL == "" {
		k.stopForward(to.Provider)
		return to.Provider.oneOf("provider", Resend, Stripe)
	}
	if err := to.complete(); err != nil {
		return err
	}
	k.startForward(to)
	return nil
}

// Close stops forwarding events.
func (k *Kit) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopForward(Resend)
	k.stopForward(Stripe)
}

func (k *Kit) startForward(to Target) {
	if old := k.forwards[to.Provider]; old != nil {
		old.stop()
	}
	ctx, cancel := context.WithCancel(context.Background())
	log, ended := k.Fakes().events(to.Provider), make(chan struct{})
	k.forwards[to.Provider] = &forward{to, func() { cancel(); <-ended }}
	go func() {
		defer close(ended)
		_ = log.Forward(ctx, to.URL, to.Secret) // It fails only for a URL that complete refuses.
	}()
}

func (k *Kit) stopForward(provider word) {
	if old := k.forwards[provider]; old != nil {
		old.stop()
		delete(k.forwards, provider)
	}
}
