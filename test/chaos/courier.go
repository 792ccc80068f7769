//go:build unix

package main

import (
	"bytes"
	"context"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/eventlog"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// parcel is a provider's event on its way to public_listen.
type parcel struct {
	eventlog.Event
	destination int
	// place is its place among all events, and at is when it happened or, once delivered, was acknowledged.
	place int
	at    time.Time
}

var eventSecrets = [destinations]string{email: fakeresend.WebhookSecret, invoices: fakestripe.WebhookSecret, bulk: fakeresend.WebhookSecret}

// courier posts the providers' signed events: late, doubled and out of order.
type courier struct {
	*world
	// owed counts the posts that no daemon has acknowledged yet.
	owed    atomic.Int64
	posting sync.WaitGroup
	// again takes the time from which a restore has lost events.
	again chan time.Time

	mu        sync.Mutex
	delivered []parcel
	// newest is the highest place delivered for each object, and seen has every id delivered.
	newest map[string]int
	seen   map[string]bool
	// refused has the events that got a 4xx.
	refused []string
}

func newCourier(w *world) *courier {
	return &courier{world: w, again: make(chan time.Time), newest: map[string]int{}, seen: map[string]bool{}}
}

func (c *courier) run(ctx context.Context, seed uint64) {
	defer c.posting.Wait()
	random := rand.New(rand.NewPCG(seed, 4))
	place := 0
	send := func(e eventlog.Event, destination int) {
		place++
		for range pick(random.Int(), 1, 1, 1, 2) {
			longest := pick(random.Int(), latency, latency, time.Second, 3*time.Second, 12*time.Second)
			c.post(ctx, parcel{e, destination, place, time.Now()}, time.Duration(random.Int64N(int64(longest))))
		}
	}
	// An event settles an email in doubt, so most have none, and are left to the looks.
	sendSome := func(team *fakeresend.Server, destination int) {
		for _, e := range team.Events().Take() {
			if crc32.ChecksumIEEE([]byte(e.About))%10 == 0 {
				send(e, destination)
			}
		}
	}
	for {
		select {
		case <-ctx.Done():
			return
		case since := <-c.again:
			for _, p := range c.deliveredSince(since) {
				c.post(ctx, p, 0)
			}
		case <-time.After(2 * latency):
		}
		for _, e := range c.providers.payers.stripe.Events().Take() {
			if !c.providers.payers.owner(e.About).silent {
				send(e, invoices)
			}
		}
		sendSome(c.providers.resend, email)
		sendSome(c.providers.mailroom.resend, bulk)
	}
}

// post repeats an event, to one daemon after another, until one acknowledges it.
func (c *courier) post(ctx context.Context, p parcel, delay time.Duration) {
	c.owed.Add(1)
	c.posting.Go(func() {
		defer c.owed.Add(-1)
		for n := p.place; duration.Sleep(ctx, delay); n++ {
			delay = 500 * time.Millisecond
			address := c.daemons[n%processes].publicAddress()
			if address == "" {
				continue
			}
			status, err := p.Post(ctx, "http://"+address+"/hooks/"+destinationNames[p.destination], eventSecrets[p.destination])
			if err == nil && status < http.StatusInternalServerError {
				c.note(p, status)
				return
			}
		}
	})
}

func (c *courier) note(p parcel, status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case status != http.StatusOK:
		c.refused = append(c.refused, p.Type+" "+p.About+": "+http.StatusText(status))
		return
	case c.seen[p.ID]:
		c.tally.add(doubledEvents, 1)
	case p.place < c.newest[p.About]:
		c.tally.add(reorderedEvents, 1)
	}
	if !c.seen[p.ID] && time.Since(p.at) > keyTTL {
		c.tally.add(lateEvents, 1)
	}
	p.at = time.Now()
	c.delivered, c.seen[p.ID], c.newest[p.About] = append(c.delivered, p), true, max(p.place, c.newest[p.About])
}

func (c *courier) deliveredSince(moment time.Time) (since []parcel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.delivered {
		if p.at.After(moment) {
			since = append(since, p)
		}
	}
	return since
}

// Two rows of a kind for one email would mean that a doubled event counted twice.
const selectDeliveries = `
	SELECT m.provider_id, count(*) FROM outbox.provider_events e JOIN outbox.messages m USING (dedupe_key)
	WHERE e.event = 'email.delivered' GROUP BY 1`

// selectOlder lists the emails that an event cannot find by a hash alone.
const selectOlder = `SELECT coalesce(provider_id, '') FROM outbox.messages WHERE destination = 'email' ORDER BY id DESC OFFSET 10000`

// check finds good events that were refused, and acknowledged ones of Resend's that are not on record exactly once.
func (c *courier) check(ctx context.Context, v *verdict) error {
	rows, err := query[struct {
		Email string
		N     int
	}](ctx, c.db.url(), selectDeliveries)
	if err != nil {
		return err
	}
	older, err := query[struct{ Email string }](ctx, c.db.url(), selectOlder)
	isOlder := map[string]bool{}
	for _, r := range older {
		isOlder[r.Email] = true
	}
	recorded := map[string]int{}
	for _, r := range rows {
		recorded[r.Email] = r.N
	}
	for _, p := range c.deliveredSince(time.Time{}) {
		// An email of a released daemon has only its key's hash, which finds no older message. See docs/provider-events.md.
		mayBeIgnored := isOlder[p.About] && !bytes.Contains(p.Body, []byte("outbox_key_part_1"))
		if n := recorded[p.About]; p.Type == fakeresend.EventDelivered && (n > 1 || n == 0 && !mayBeIgnored) {
			v.find(mismatch, p.About, "its email.delivered was acknowledged, and is on record %d times", n)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, event := range c.refused {
		v.find(lost, event, "a good event was refused")
	}
	return err
}
