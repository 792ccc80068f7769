//go:build unix

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// largestBatch is the destination's batch. It is small, so that a short run has many.
const largestBatch = 10

// refusedAddress is the error code of an email that Resend refuses.
const refusedAddress = "invalid_email"

// badSuffix ends the key of such an email.
const badSuffix = "-bad"

func bulkCount(messages int) int { return max(1200, messages/10) }

// recipientOf gives each bulk email a recipient of its own.
func recipientOf(key string) string { return strings.ReplaceAll(key, "/", ".") + "@acme.test" }

// bulkEmails lists emails of which 16 in 20 may go in a batch. One in 50 has a bad address.
func bulkEmails(name string, count int) []message {
	messages := make([]message, count)
	for i := range messages {
		m := message{key: fmt.Sprintf("bulk/%s/%d", name, i), destination: bulk, priority: 3}
		to := recipientOf(m.key)
		switch place := i % batchSize; {
		case i%50 == 44:
			m.key += badSuffix
			m.fate, to = badAddress, "invalid+"+to
		case place == 3, place == 11:
			m.priority = 1 + i/batchSize%2
		case place == 7:
			m.fate = hurried
		case place == 15:
			m.orderingKey = fmt.Sprintf("bulk-%s-%d", name, i/batchSize%producers)
		}
		m.payload = fmt.Sprintf(`{"to": %q, "subject": %q, "text": "News"}`, to, m.key)
		messages[i] = m
	}
	return messages
}

// batchable reports whether an email may go in a batch.
func (m message) batchable() bool { return m.priority == 3 && m.orderingKey == "" && m.fate != hurried }

// mailings are the bulk emails that faults insert, so as to be sure of meeting a batch.
type mailings struct {
	mu  sync.Mutex
	all []message
}

func (m *mailings) next() []message {
	m.mu.Lock()
	defer m.mu.Unlock()
	emails := slices.DeleteFunc(bulkEmails(fmt.Sprint("mailing-", len(m.all)), batchSize), func(e message) bool { return !e.batchable() })
	m.all = append(m.all, emails...)
	return emails
}

const (
	insertMailing = `
		INSERT INTO outbox.messages (dedupe_key, destination, payload, priority, send_after)
		SELECT key, 'bulk', payload::json, 3, CASE WHEN $3 THEN now() + interval '1 hour' END
		FROM unnest($1::text[], $2::text[]) AS e (key, payload)
		ON CONFLICT (dedupe_key) DO NOTHING`
	releaseMailing = `UPDATE outbox.messages SET send_after = NULL WHERE destination = 'bulk' AND send_after IS NOT NULL`
)

// mail inserts a mailing. One that is withheld waits for releaseMailing. The caller holds lasting.
func (w *world) mail(ctx context.Context, withheld bool) error {
	var keys, payloads []string
	for _, m := range w.mailings.next() {
		keys, payloads = append(keys, m.key), append(payloads, m.payload)
	}
	for deadline := time.Now().Add(patience); ; duration.Sleep(ctx, 200*time.Millisecond) {
		_, err := query[struct{}](ctx, w.db.url(), insertMailing, keys, payloads, withheld)
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// awaitBatchSince gives a batch time to have its effect, if other faults have kept them all back.
func (w *world) awaitBatchSince(ctx context.Context, moment time.Time) {
	for deadline := time.Now().Add(outage); time.Now().Before(deadline) && duration.Sleep(ctx, 100*time.Millisecond); {
		for _, e := range w.providers.mailroom.resend.Emails() {
			if e.Batched && e.CreatedAt.After(moment) {
				return
			}
		}
	}
}

// mailWitness notes which process began each attempt of a bulk email.
const mailWitness = `
	CREATE TABLE public.mailers (dedupe_key text, at timestamptz, application text);
	CREATE FUNCTION public.mail_witness() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		INSERT INTO public.mailers VALUES (NEW.dedupe_key, clock_timestamp(), current_setting('application_name'));
		RETURN NULL;
	END $$;
	CREATE TRIGGER mail_witness AFTER UPDATE OF attempts ON outbox.messages
	FOR EACH ROW WHEN (NEW.destination = 'bulk' AND NEW.attempts > OLD.attempts) EXECUTE FUNCTION public.mail_witness()`

// killSender kills a process while Resend is working on its batch. Other faults can spoil a try, so it makes several.
func (w *world) killSender(ctx context.Context) error {
	for range 20 {
		// The batch can arrive before the insert returns.
		inserted := make(chan error, 1)
		w.lasting.RLock()
		go func() { inserted <- w.mail(ctx, false) }()
		killed := w.providers.mailroom.intercept(ctx, func(member string) bool { return w.killMailer(ctx, member) })
		err := <-inserted
		w.lasting.RUnlock()
		if w.tally.addIf(killedBatches, killed); killed || err != nil {
			return err
		}
	}
	return nil // The judge reports that it never happened.
}

// killMailer kills the process that last began an attempt of an email, and reports whether there was one.
func (w *world) killMailer(ctx context.Context, key string) bool {
	// An error is another fault's doing, and leaves no rows.
	last, _ := query[struct{ Name string }](ctx, w.db.url(), "SELECT application FROM public.mailers WHERE dedupe_key = $1 ORDER BY at DESC LIMIT 1", key)
	for i, d := range w.daemons {
		if len(last) == 1 && last[0].Name == processName(i) {
			_, err := d.signal(ctx, syscall.SIGKILL)
			return err == nil
		}
	}
	return false
}
