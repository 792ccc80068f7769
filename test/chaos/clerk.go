//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// customerPatience is how long after an invoice's insert people wait for its intent, or for its payment.
const customerPatience = 25 * time.Second

// entry is a call of outbox.put whose commit was acknowledged.
type entry struct {
	deed                 deed
	key, payload, result string
	at                   time.Time
}

func (e entry) onConflict() string {
	if e.deed == replace {
		return "replace"
	}
	return "ignore"
}

// corrects reports whether the entry is a replace that took effect.
func (e entry) corrects() bool { return e.deed == replace && e.result != "differs" }

// clerk is the billing application. It keeps a record of its own, which no restore reaches.
type clerk struct {
	*world
	pool *pgxpool.Pool

	mu      sync.Mutex
	entries []entry
}

// run starts the invoices evenly over the given time, and returns when every step is taken.
func (c *clerk) run(ctx context.Context, all []invoice, over time.Duration, fail func(error)) {
	var playing sync.WaitGroup
	start := time.Now()
	for n := range all {
		if !duration.Sleep(ctx, time.Until(start.Add(over/time.Duration(len(all))*time.Duration(n)))) {
			break
		}
		playing.Go(func() {
			if err := c.play(ctx, &all[n]); err != nil && !errors.Is(err, errUncorrected) {
				fail(fmt.Errorf("%s: %w", all[n].key(), err))
			}
		})
	}
	playing.Wait()
}

func (c *clerk) play(ctx context.Context, i *invoice) error {
	if i.plot == abroad || i.plot == doubled {
		// A limit cannot count a charge whose row a restore has lost.
		c.lasting.RLock()
		defer c.lasting.RUnlock()
	}
	_, err := c.put(ctx, bill, i.key(), i.charge(i.firstAmount()))
	giveUp := time.Now().Add(customerPatience)
	for n, s := range i.steps {
		if err != nil {
			break
		}
		intent, ready := c.providers.payers.await(ctx, i, s.deed, giveUp)
		if ready && duration.Sleep(ctx, s.after) {
			err = c.do(ctx, i, s.deed, fmt.Sprintf("%s#step-%d", i.key(), n), intent)
		}
	}
	return err
}

// do does one deed. Any message that it adds has the given key.
func (c *clerk) do(ctx context.Context, i *invoice, d deed, key, intent string) error {
	stripe := c.providers.payers.stripe
	// Stripe may refuse what people try, as when the intent has been cancelled meanwhile.
	var payload string
	switch d {
	case retrySameCard:
		payload = fmt.Sprintf(`{"retry_of": %q}`, i.key())
	case retryNewCard:
		payload = fmt.Sprintf(`{"retry_of": %q, "payment_method": %q}`, i.key(), fakestripe.MethodVisa)
	case void:
		payload = fmt.Sprintf(`{"void_of": %q}`, i.key())
	case refund, hastyRefund:
		payload = fmt.Sprintf(`{"refund_of": %q, "amount": %d}`, i.key(), i.tenth())
	case replace:
		return c.correct(ctx, i)
	case bill, insertTwin:
		payload = i.charge(i.firstAmount())
	case payByHand:
		_, _ = stripe.PayByHand(intent, pick(i.number, fakestripe.MethodVisa, fakestripe.MethodVisa, fakestripe.MethodProcessing))
	case refundOutside:
		_, _ = stripe.RefundOutside(fakestripe.Refund{IntentID: intent, Amount: i.tenth(), Reason: outsideReason})
	case dispute:
		_, _ = stripe.Dispute(intent)
	}
	if payload == "" {
		return nil
	}
	_, err := c.put(ctx, d, key, payload)
	return err
}

// errUncorrected ends an invoice's steps, since follow-ups would wait for good.
var errUncorrected = errors.New("the wrong amount could not be replaced")

// correct replaces a charge's amount. It insists on one that is far off, since a row in flight or in doubt is refused.
func (c *clerk) correct(ctx context.Context, i *invoice) error {
	for giveUp := time.Now().Add(customerPatience); time.Now().Before(giveUp); duration.Sleep(ctx, time.Second) {
		if e, err := c.put(ctx, replace, i.key(), i.charge(fmt.Sprint(i.amount))); err != nil || e.corrects() || i.plot == amended {
			return err
		}
	}
	return errUncorrected
}

const putSQL = `SELECT outbox.put($1, 'invoices', $2::text::json, on_conflict => $3)`

// put repeats a call until its commit is acknowledged.
func (c *clerk) put(ctx context.Context, d deed, key, payload string) (entry, error) {
	c.serving.RLock()
	defer c.serving.RUnlock()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	e := entry{deed: d, key: key, payload: payload}
	for {
		err := c.pool.QueryRow(ctx, putSQL, key, payload, e.onConflict()).Scan(&e.result)
		if err == nil {
			break
		}
		if !duration.Sleep(ctx, 100*time.Millisecond) {
			return e, fmt.Errorf("the application cannot put %s: %w", key, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.at = time.Now()
	c.entries = append(c.entries, e)
	return e, nil
}

// since lists the entries after a moment, oldest first.
func (c *clerk) since(moment time.Time) []entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.entries), func(e entry) bool { return e.at.Before(moment) })
}

// awaitLease waits out a lease that a backup holds on a key. Until then the row counts as in flight, and a replace is refused.
const awaitLease = `
	SELECT pg_sleep_until(due_at) FROM outbox.queue JOIN outbox.messages ON id = message_id WHERE dedupe_key = $1 AND lease_id IS NOT NULL`

// correctAgain repeats, in a restored database, the replaces of rows that it still has.
func correctAgain(ctx context.Context, url string, lost []entry) error {
	return connected(ctx, url, func(conn *pgx.Conn) (err error) {
		for _, e := range lost {
			if e.corrects() {
				_, waiting := conn.Exec(ctx, awaitLease, e.key)
				_, putting := conn.Exec(ctx, putSQL+` FROM outbox.messages WHERE dedupe_key = $1`, e.key, e.payload, e.onConflict())
				err = errors.Join(err, waiting, putting)
			}
		}
		return err
	})
}

// putAgain repeats every call that took effect, and returns how many rows the restore had lost.
func putAgain(ctx context.Context, url string, lost []entry) (inserted int, err error) {
	err = connected(ctx, url, func(conn *pgx.Conn) error {
		for _, e := range lost {
			if e.deed == replace && !e.corrects() {
				continue
			}
			if err := conn.QueryRow(ctx, putSQL, e.key, e.payload, e.onConflict()).Scan(&e.result); err != nil {
				return err
			}
			if e.result == "inserted" {
				inserted++
			}
		}
		return nil
	})
	return inserted, err
}
