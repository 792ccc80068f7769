package outbox_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func put(r *apptest.Rig, key, destination, payload, onConflict string) string {
	result, err := outbox.Value[string](r.T.Context(), r.Store, `SELECT outbox.put($1, $2, $3::text, on_conflict => $4)`, key, destination, payload, onConflict)
	if outbox.SQLState(err) == "23505" {
		return "raises"
	} else if err != nil {
		return err.Error()
	}
	return result
}

func chargeOf(amount any) string {
	return strings.Replace(apptest.ChargePayload, "1999", fmt.Sprint(amount), 1)
}

func TestPutGivesEachResultOfItsTable(t *testing.T) {
	r := newRig(t)
	producer := r.As(migrations.Producer)
	r.Drain()
	const (
		respaced = `{"payment_method":"pm_card_visa","customer":"cus_1","currency":"usd","amount":1999}`
		fixed    = "same same same / raises differs differs"
		finished = "same same replaced / raises differs replaced"
		set      = `UPDATE outbox.messages SET %s WHERE dedupe_key = $1`
		lease    = `UPDATE outbox.queue SET lease_id = 1, due_at = now() + '%s' WHERE message_id = (SELECT id FROM outbox.messages WHERE dedupe_key = $1)`
	)
	for name, c := range map[string]struct{ prepare, want string }{
		"pending":            {`SELECT $1::text`, "same same same / raises differs replaced"},
		"lease ran out":      {fmt.Sprintf(lease, "-1s"), "same same same / raises differs replaced"},
		"other priority":     {fmt.Sprintf(set, `priority = 1`), finished},
		"failed":             {fmt.Sprintf(set, `state = 'failed'`), finished},
		"replaceable":        {`SELECT outbox.cancel_replaceable($1)`, finished},
		"made replaceable":   {`SELECT outbox.cancel($1), outbox.cancel_replaceable($1)`, finished},
		"cancelled":          {`SELECT outbox.cancel($1)`, fixed},
		"cancelled for good": {`SELECT outbox.cancel_replaceable($1), outbox.cancel($1)`, fixed},
		"in flight":          {fmt.Sprintf(lease, "1h"), fixed},
		"in doubt":           {fmt.Sprintf(set, `doubt_since = now()`), fixed},
		"stray":              {`DELETE FROM outbox.queue WHERE message_id = (SELECT id FROM outbox.messages WHERE dedupe_key = $1)`, fixed},
		"sent":               {fmt.Sprintf(set, `state = 'sent', sent_at = now()`), fixed},
		"declined":           {fmt.Sprintf(set, `state = 'declined'`), fixed},
		"unknown":            {fmt.Sprintf(set, `state = 'unknown'`), fixed},
		"erased":             {`SELECT outbox.cancel_replaceable($1), outbox.erase($1)`, "same same same / same same same"},
	} {
		var halves []string
		for i, payload := range []string{respaced, chargeOf("1999.00")} {
			key := fmt.Sprint(name, i)
			if got := put(producer, key, apptest.Billing, apptest.ChargePayload, "error"); got != "inserted" {
				t.Fatalf("a new key gave %s", got)
			}
			r.Exec(c.prepare, key)
			var results []string
			for _, onConflict := range []string{"error", "ignore", " Replace"} {
				results = append(results, put(producer, key, apptest.Billing, payload, onConflict))
			}
			halves = append(halves, strings.Join(results, " "))
			queued := apptest.Value[bool](r, `SELECT EXISTS (SELECT FROM outbox.messages m JOIN outbox.queue q ON q.message_id = m.id
				WHERE dedupe_key = $1 AND payload::text = $2 AND state = 'pending' AND error_code IS NULL AND lease_id IS NULL)`, key, payload)
			if queued != (results[2] == "replaced") {
				t.Errorf("%s gave %s, but that it is queued afresh is %v", key, results[2], queued)
			}
		}
		if got := strings.Join(halves, " / "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
	refused(producer, "differs in payload (amount)", `SELECT outbox.put('sent0', 'billing', $1::text)`, chargeOf(5))
	refused(producer, "on_conflict must be", `SELECT outbox.put('k', 'crm', '1', on_conflict => 'update')`)
	refused(producer, "priority must be", `SELECT outbox.put('pending0', 'billing', '1', 'replace', priority => 9)`)
}

func TestPutNeverMovesAMessageAwayFromWhereItsEffectMayBe(t *testing.T) {
	r := newRig(t)
	r.Receiver.SetFaults(func(receiver.Call) receiver.Fault { return receiver.Fault{Status: 400} })
	r.Settings(apptest.CRM).Retry.GiveUpAfter = 1
	r.Enqueue("tried", apptest.CRM, `1`)
	r.Drain()
	const charge = apptest.ChargePayload
	edited := func(from, to string) string { return strings.Replace(charge, from, to, 1) }
	for _, c := range []struct{ key, destination, payload, newDestination, newPayload, want string }{
		{"tried", "crm", `1`, "crm", `2`, "differs"},
		{"untried", "crm", `{"customer": 1}`, "crm", `{"customer": 2}`, "replaced"},
		{"nul", "crm", `"\u0000"`, "crm", `"\u0000 "`, "replaced"},
		{"customer", "billing", charge, "billing", edited("cus_1", "cus_2"), "differs"},
		{"customer dropped", "billing", charge, "billing", `{}`, "differs"},
		{"customer added", "billing", `{}`, "billing", charge, "replaced"},
		{"account", "billing", charge, "billing", edited("{", `{"stripe_account": "acct_1",`), "differs"},
		{"served", "billing", charge, "crm", charge, "differs"},
		{"typo", "biling", charge, "billing", charge, "replaced"},
		{"typo and customer", "biling", charge, "billing", edited("cus_1", "cus_2"), "differs"},
		{"refund", "billing", `{"refund_of": "served"}`, "billing", `{"refund_of": "account"}`, "differs"},
		{"refund of a typo", "billing", `{"refund_of": "srved"}`, "billing", `{"refund_of": "served"}`, "replaced"},
	} {
		r.Enqueue(c.key, c.destination, c.payload)
		if got := put(r, c.key, c.newDestination, c.newPayload, "replace"); got != c.want {
			t.Errorf("%s: got %s, want %s", c.key, got, c.want)
		}
	}
}

func TestHistoryOfAReplaceSaysWhatChangedAndHoldsNoContent(t *testing.T) {
	r := newRig(t)
	r.Enqueue("mail", apptest.Email, `{"to": "secret", "secret@acme.test": 1, "subject": "Hi", "text": "Hi"}`)
	r.Drain()
	r.Exec(`SELECT outbox.put('mail', 'email', '{"to": "secret@acme.test", "subject": "Hi", "text": "Hi"}', 'replace', priority => 1)`)
	r.Drain()
	r.Exec(`SELECT outbox.enqueue('hook', 'crm', '{"secret": 1}'), outbox.put('hook', 'crm', '{"secret": 2}', 'replace')`)
	history := apptest.Value[string](r, `SELECT string_agg(detail, ' / ' ORDER BY at) FROM outbox.journal WHERE outcome = 'replace'`)
	if history != "was failed; changed payload (to), priority / was pending; changed payload" || len(r.Resend.Emails()) != 1 {
		t.Errorf("the history says %q, and %d emails went", history, len(r.Resend.Emails()))
	}
}

func TestPutThatWaitedForALockSeesTheLeaseTakenMeanwhile(t *testing.T) {
	r := newRig(t)
	r.Enqueue("bill", apptest.Billing, apptest.ChargePayload)
	claim := r.LockWith(`UPDATE outbox.queue SET lease_id = 1, due_at = now() + '1h'`)
	result := make(chan string, 1)
	go func() { result <- put(r, "bill", apptest.Billing, chargeOf(500), "replace") }()
	r.Until("the put waits", func() bool {
		return apptest.Value[bool](r, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))`, claim.Conn().PgConn().PID())
	})
	r.Must(claim.Commit(t.Context()))
	if got := <-result; got != "differs" {
		t.Errorf("a message in flight gave %s", got)
	}
}

func TestRacingPutsAndClaimsChargeEachKeyOnceAndAsTheLedgerSays(t *testing.T) {
	r := newRig(t)
	const keys = 30
	r.Start()
	var putters sync.WaitGroup
	for putter := range 3 {
		putters.Go(func() {
			for i := range keys * 3 {
				got := put(r, fmt.Sprint("k", i/3), apptest.Billing, chargeOf(1000+putter*100+i%3), "replace")
				if got != "inserted" && got != "replaced" && got != "differs" {
					t.Error(got)
				}
			}
		})
	}
	putters.Wait()
	r.AwaitCount(dedupe.StateSent, keys)
	var charged []string
	for _, intent := range r.Stripe.AllIntents() {
		charged = append(charged, fmt.Sprint(intent.BillingKey, " ", intent.Amount))
	}
	ledger := apptest.Value[[]string](r, `SELECT array_agg(dedupe_key || ' ' || (payload ->> 'amount')) FROM outbox.messages`)
	same(r, "Stripe's charges", sorted(charged), sorted(ledger)...)
}

func TestChargeThatWasVoidedIsNeitherReplacedNorRetried(t *testing.T) {
	r := newRig(t)
	r.Exec(`SELECT outbox.enqueue('bill', 'billing', $1::text), outbox.cancel_replaceable('bill')`, apptest.ChargePayload)
	r.Enqueue("void", apptest.Billing, `{"void_of": "bill"}`)
	r.Drain()
	r.Await("void", dedupe.StateSent)
	got, retried := put(r, "bill", apptest.Billing, chargeOf(500), "replace"), apptest.Value[bool](r, `SELECT outbox.retry('bill')`)
	if r.Drain(); got != "differs" || retried || len(r.Stripe.AllIntents()) > 0 {
		t.Errorf("put gave %s and retry %v; Stripe has %+v", got, retried, r.Stripe.AllIntents())
	}
}
