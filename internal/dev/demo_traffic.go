package dev

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const (
	demoTick = 2 * time.Second
	// bankDelay is how long a charge stays processing at the fake.
	bankDelay = 20 * time.Second
)

// run sets the scene, and then adds about a message a second until the context ends.
func (d *demo) run(ctx context.Context, cfg *config.Config, log *slog.Logger) {
	store, err := app.Open(ctx, cfg)
	if err == nil {
		defer store.Close()
		err = d.play(ctx, store, cfg.Jobs)
	}
	if ctx.Err() == nil {
		log.Warn("the background traffic has stopped", "error", err)
	}
}

func (d *demo) play(ctx context.Context, store *outbox.Store, all []jobs.Job) error {
	ledger := jobs.Ledger{Store: store}
	if err := errors.Join(d.setScene(ctx, store), inventActivity(ctx, store), inventRuns(ctx, ledger, all)); err != nil {
		return err
	}
	for n := 0; ; n++ {
		if err := errors.Join(d.trickle(ctx, store, n), runDueJobs(ctx, ledger, all)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(demoTick):
		}
	}
}

type demoMessage struct {
	Key         string `json:"key"`
	Destination string `json:"destination"`
	Payload     string `json:"payload"`
	OrderingKey string `json:"ordering_key,omitempty"`
}

func enqueue(ctx context.Context, store *outbox.Store, messages []demoMessage) error {
	_, err := store.Exec(ctx, `
		INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key)
		SELECT key, destination, payload::json, ordering_key
		FROM json_to_recordset($1) m (key text, destination text, payload text, ordering_key text)
		ON CONFLICT (dedupe_key) DO NOTHING`, messages)
	return err
}

func demoCharge(invoice int, method string) demoMessage {
	return demoMessage{Key: fmt.Sprint("demo/invoice/", invoice), Destination: demoBilling, Payload: fmt.Sprintf(
		`{"amount": %d, "currency": "usd", "customer": "cus_demo%d", "payment_method": %q}`, 1900+invoice%7*1000, invoice%40, method)}
}

func demoOrder(order int, step string) demoMessage {
	return demoMessage{
		Key: fmt.Sprintf("demo/order/%d/%s", order, step), Destination: demoWarehouse, OrderingKey: fmt.Sprint("order/", order),
		Payload: fmt.Sprintf(`{"type": "order.%s", "data": {"id": %d}}`, step, order),
	}
}

// setScene adds one of each kind of trouble.
func (d *demo) setScene(ctx context.Context, store *outbox.Store) error {
	if _, err := store.Exec(ctx, `
		INSERT INTO outbox.endpoints (id, url, secret, tenant, description, event_types, disabled_at, disabled_reason) VALUES
		('ep_demo_north', $1 || '/north?token=not-shown', $2, 'demo-north', 'Accounting', NULL, NULL, NULL),
		('ep_demo_south', $1 || '/south', $2, 'demo-south', 'Data warehouse', '{invoice.paid,invoice.voided}', NULL, NULL),
		('ep_demo_west', $1 || '/west', $2, 'demo-west', 'Order desk', NULL, NULL, NULL),
		('ep_demo_east', $1 || '/east', $2, 'demo-east', 'Old integration', NULL, now() - interval '3 days', 'the customer moved to a new URL')`,
		d.receiverURL, d.signingSecret); err != nil {
		return err
	}
	if _, err := store.Exec(ctx, `
		INSERT INTO outbox.events (dedupe_key, type, tenant, data)
		SELECT 'demo/event/' || n, 'invoice.paid', 'demo-west', json_build_object('id', n) FROM generate_series(1, 3) n`); err != nil {
		return err
	}
	return enqueue(ctx, store, []demoMessage{
		demoCharge(4182, fakestripe.MethodVisa),
		demoCharge(4183, fakestripe.MethodInsufficientFunds),
		demoCharge(4184, fakestripe.MethodProcessing),
		demoCharge(4185, fakestripe.MethodMissing),
		{Key: "demo/welcome/31", Destination: demoMail, Payload: `{"subject": "Welcome", "text": "This one has no recipient."}`},
		demoOrder(77, "created"), demoOrder(77, "paid"), demoOrder(77, "shipped"),
	})
}

// trickle is one tick of ordinary business.
func (d *demo) trickle(ctx context.Context, store *outbox.Store, n int) error {
	for _, intent := range d.stripe.AllIntents() {
		if intent.Status == fakestripe.StatusProcessing && time.Since(intent.Created) > bankDelay {
			d.stripe.Settle(intent.ID, fakestripe.StatusSucceeded)
		}
	}
	var batch []demoMessage
	for i := range rand.IntN(3) {
		batch = append(batch, demoMessage{
			Key: fmt.Sprint("demo/receipt/", 1000+2*n+i), Destination: demoMail,
			Payload: `{"to": "customer@acme.test", "subject": "Your receipt", "text": "Thank you."}`,
		})
	}
	method := fakestripe.MethodVisa
	switch rand.IntN(12) {
	case 0, 1:
		method = fakestripe.MethodDeclined
	case 2:
		method = fakestripe.MethodProcessing
	}
	switch n % 3 {
	case 0:
		batch = append(batch, demoCharge(4200+n/3, method))
	case 1:
		batch = append(batch, demoOrder(100+n/3, "created"), demoOrder(100+n/3, "paid"))
	default:
		if _, err := store.Exec(ctx, `
			INSERT INTO outbox.events (dedupe_key, type, tenant, data) VALUES ($1, 'invoice.paid', $2, '{}') ON CONFLICT DO NOTHING`,
			fmt.Sprint("demo/event/", 100+n/3), []string{"demo-north", "demo-south"}[n%2]); err != nil {
			return err
		}
	}
	if len(batch) == 0 {
		return nil
	}
	return enqueue(ctx, store, batch)
}

// inventActivity gives the charts a day's past, at about the rate of the trickle.
func inventActivity(ctx context.Context, store *outbox.Store) error {
	var sent, notSent, backlog []int
	for age := range int(outbox.ActivitySpan/outbox.ActivityBucket) - 1 {
		x := float64(age)
		busy := 9 + 4*math.Sin(x/1375) + 2*math.Sin(x/11)
		// A burst of some size every 20 minutes, the latest of them 7 minutes ago.
		burst := math.Exp(-math.Pow(float64(age%120-42)/7, 2)) * (0.6 + 0.3*math.Cos(x/530) + 0.2*math.Cos(x/170))
		sent = append(sent, int(busy+14*burst)+rand.IntN(4))
		notSent = append(notSent, rand.IntN(10)/8*(1+rand.IntN(2)))
		backlog = append(backlog, int(34*burst)+1+rand.IntN(3))
	}
	_, err := store.Exec(ctx, `
		INSERT INTO outbox.activity (at, destination, sent, not_sent, backlog)
		SELECT date_bin($1, now(), 'epoch') - age * $1, '', sent, not_sent, backlog
		FROM unnest($2::int[], $3::int[], $4::int[]) WITH ORDINALITY a (sent, not_sent, backlog, age)
		ON CONFLICT DO NOTHING`, outbox.ActivityBucket, sent, notSent, backlog)
	return err
}
