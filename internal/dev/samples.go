package dev

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app"
	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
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
		plural(f.resend.Effects(sampleEmail), "email"), plural(f.receiver.Count(sampleWebhook), "webhook"),
		plural(f.stripe.Effects(sampleCharge), "charge"), plural(len(f.stripe.Requests(sampleCharge)), "request"))
	return nil
}

// invite says how to go on from the samples.
func invite(voice *narrator, database *localpg.Server, address net.Addr, token secret.Value) {
	psql := "psql"
	if _, err := exec.LookPath(psql); err != nil {
		if bundled, err := exec.LookPath(filepath.Join(database.BinDir(), psql)); err == nil {
			psql = "'" + bundled + "'"
		}
	}
	voice.say(`
Dashboard:     http://%[2]s/sign-in?token=%[7]s
Database:      %[1]s
Metrics:       http://%[2]s/metrics
Destinations:  %[3]s, %[4]s, %[5]s

Whatever is named demo is made-up traffic and history, there to fill the dashboard.
Send one yourself, from another terminal. Run it twice: it is sent once.

%[6]s '%[1]s' <<'SQL'
INSERT INTO outbox.messages (dedupe_key, destination, payload)
VALUES ('hello/1', '%[3]s', '{"to": "you@acme.test", "subject": "It works", "text": "Hello"}')
ON CONFLICT (dedupe_key) DO NOTHING;
SQL

Or use the command line. An unknown charge appears within seconds, for you to settle.

export DATABASE_URL='%[1]s'
dispatcher status

Ready. Ctrl-C stops everything and deletes the database.`, database.URL(), address, mail, billing, crm, psql, token.Reveal())
}
