package dev

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/kit"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const (
	sampleEmail   = "sample/email"
	sampleWebhook = "sample/webhook"
	sampleCharge  = "sample/charge"

	samplePatience = time.Minute
)

// sendSamples inserts one message of each type, and reports once they have ended.
func sendSamples(ctx context.Context, cfg *config.Config, f *fakes, voice *narrator) error {
	store, err := app.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer store.Close()

	got := f.kit.Fakes()
	if err := got.AddFault(kit.Fault{Provider: kit.Stripe, Name: kit.LoseReply, Key: sampleCharge, Times: new(1)}); err != nil {
		return err
	}
	voice.say("\nSending three sample messages:")
	if _, err := store.Exec(ctx, `
		INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES
		($1, $2, '{"to": "ana@acme.test", "subject": "Welcome", "text": "Hello"}'),
		($3, $4, '{"type": "invoice.paid", "data": {"id": 4182}}'),
		($5, $6, '{"amount": 1999, "currency": "usd", "customer": "cus_ana", "payment_method": "pm_card_visa"}')`,
		sampleEmail, mail, sampleWebhook, crm, sampleCharge, billing); err != nil {
		return err
	}
	for deadline := time.Now().Add(samplePatience); ; time.Sleep(50 * time.Millisecond) {
		unsent, err := outbox.Value[[]string](ctx, store,
			`SELECT array(SELECT dedupe_key FROM outbox.messages WHERE dedupe_key = ANY ($1) AND state <> 'sent')`,
			[]string{sampleEmail, sampleWebhook, sampleCharge})
		if err != nil {
			return err
		}
		if len(unsent) == 0 {
			break
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the samples %q were not sent within %s", unsent, samplePatience)
		}
	}
	voice.say("All three are sent. The fakes count %s, %s, and %s from %s.",
		plural(got.Resend.Effects(sampleEmail), "email"), plural(got.Receiver.Count(sampleWebhook), "webhook"),
		plural(got.Stripe.Effects(sampleCharge), "charge"), plural(len(got.Stripe.Requests(sampleCharge)), "request"))
	return nil
}

// invite says how to go on from the samples.
func invite(voice *narrator, at Addresses, binDir string, withDemo bool) {
	psql := "psql"
	if _, err := exec.LookPath(psql); err != nil {
		if bundled, err := exec.LookPath(filepath.Join(binDir, psql)); err == nil {
			psql = "'" + bundled + "'"
		}
	}
	var aboutDemo, aboutUnknown string
	if withDemo {
		aboutDemo = "Whatever is named demo is made-up traffic and history, there to fill the dashboard.\n"
		aboutUnknown = " An unknown charge appears within seconds, for you to settle."
	}
	voice.say(`
Dashboard:     %[7]s
Emails:        %[8]s
Database:      %[1]s
Metrics:       %[2]s
Destinations:  %[3]s, %[4]s, %[5]s

%[9]sSend one yourself, from another terminal. Run it twice: it is sent once.

%[6]s '%[1]s' <<'SQL'
INSERT INTO outbox.messages (dedupe_key, destination, payload)
VALUES ('hello/1', '%[3]s', '{"to": "you@acme.test", "subject": "It works", "text": "Hello"}')
ON CONFLICT (dedupe_key) DO NOTHING;
SQL

Or use the command line.%[10]s

export DATABASE_URL='%[1]s'
dispatcher status

Ready. Ctrl-C stops everything and deletes the database.`,
		at.Database, at.Metrics, mail, billing, crm, psql, at.Dashboard, at.Emails, aboutDemo, aboutUnknown)
}
