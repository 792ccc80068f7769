package app_test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func planFor(want outbox.Want) outbox.Plan {
	return outbox.Plan{Bytes: 1 << 20, Destinations: map[string]outbox.Want{apptest.CRM: want}}
}

var roomForNine = planFor(outbox.Want{Room: 9, Lease: 600})

// shortClaimer is a listener, on an outbox whose lane has had one full claim.
func shortClaimer(t *testing.T) (*apptest.Rig, *outbox.Listener) {
	r := newRigWithServer(t, nil)
	r.Exec(`INSERT INTO outbox.lanes (destination, type) VALUES ('crm', 'webhook')`)
	listener, err := lookoutStore(r, 2).Listen(t.Context(), 1)
	r.Must(err)
	t.Cleanup(listener.Close)
	r.Enqueue("first", apptest.CRM, "1")
	_, _, err = r.Store.Claim(t.Context(), roomForNine)
	r.Must(err)
	return r, listener
}

func TestAShortClaimLeasesAndLoadsWhatAFullOneWould(t *testing.T) {
	r, listener := shortClaimer(t)
	ctx := t.Context()
	const insert = `INSERT INTO outbox.messages (dedupe_key, destination, payload, priority, created_at, send_before, traceparent)
		VALUES ($1, 'crm', '{"é": 1}', 1, '2026-01-01Z', '2999-01-01Z', 'trace')`
	r.Exec(insert, "full")
	full, _, err := r.Store.Claim(ctx, roomForNine)
	r.Must(err)
	r.Must(r.Store.Load(ctx, full))
	r.Exec(insert, "short")
	short, left, err := listener.ClaimNew(ctx, roomForNine)
	if r.Must(err); len(short) != 1 || left || !short[0].Plain || !full[0].Plain {
		t.Fatalf("it took %+v, and left something: %v", short, left)
	}

	if a, b := full[0], short[0]; b.Key != "short" || !reflect.DeepEqual(
		[]any{a.Row, a.Body, a.Size, a.Attempts, a.Priority, a.Traceparent, a.Destination},
		[]any{b.Row, b.Body, b.Size, b.Attempts, b.Priority, b.Traceparent, b.Destination}) {
		t.Errorf("the full claim gives %+v, and the short one %+v", a, b)
	}
	if forms := apptest.Value[[]string](r, `
		SELECT array_agg(DISTINCT concat(to_jsonb(q) - '{message_id,lease_id,due_at,started_at,tried_since}'::text[], due_at - started_at, tried_since - started_at))
		FROM outbox.queue q WHERE message_id > 1`); len(forms) != 1 {
		t.Errorf("their queue rows differ: %q", forms)
	}
	lost, err := r.Store.Record(ctx, outbox.Results{Deliveries: []outbox.Delivery{{Message: short[0], Started: time.Now(), Status: 200}}})
	if r.Must(err); len(lost) > 0 || r.Row("short").State != dedupe.StateSent {
		t.Error("its lease does not let its result be written")
	}

	for i := range 3 {
		r.Enqueue(fmt.Sprint("more/", i), apptest.CRM, "1")
	}
	for _, c := range []struct{ room, want int }{{2, 0}, {3, 3}} {
		if short, left, err = listener.ClaimNew(ctx, planFor(outbox.Want{Room: c.room, Lease: 600})); len(short) != c.want || left != (c.want == 0) {
			t.Errorf("with room for %d of 3 it took %d, left something: %v, and gave %v", c.room, len(short), left, err)
		}
	}
}

func TestAShortClaimLeavesWhateverNeedsWeighing(t *testing.T) {
	r, listener := shortClaimer(t)
	const lane, row = `UPDATE outbox.lanes SET `, `UPDATE outbox.queue SET `
	for name, c := range map[string]struct {
		change, lock string
		plan         outbox.Plan
		taken        bool
	}{
		"nothing":             {taken: true},
		"a rate":              {plan: planFor(outbox.Want{Room: 9, Lease: 600, Rate: 1000})},
		"no room":             {plan: outbox.Plan{Bytes: 1}},
		"an unwatched lease":  {change: lane + `next_at[0] = 'infinity'`},
		"a pause":             {change: lane + `paused_at = now()`},
		"a hold":              {change: lane + `held_since = now()`},
		"a rest":              {change: lane + `held_until = now() + '1 hour'`},
		"a cooldown":          {change: lane + `rate_at = now() + '1 hour'`},
		"older work":          {change: lane + `next_at[1] = now()`},
		"another type":        {change: lane + `type = 'stripe'`},
		"another wake":        {change: `INSERT INTO outbox.wake (destination, rank, due_at) VALUES ('crm', 1, now())`},
		"a later time":        {change: row + `due_at = now() + '1 hour'`},
		"an ordering key":     {change: row + `ordering_key = 'o'`},
		"a large payload":     {change: row + `size = 9000`},
		"another destination": {change: row + `destination = 'other'`},
		"a cancellation":      {change: `SELECT outbox.cancel('k')`},
		"an earlier attempt":  {change: row + `attempts = 1`},
		"an unmarked row":     {change: `INSERT INTO outbox.unmarked SELECT message_id FROM outbox.queue`},
		"another environment": {change: `INSERT INTO outbox.environment (name) VALUES ('other')`},
		"a copied message":    {change: `INSERT INTO outbox.environment (name, copied_through) VALUES ('', 1000)`},
		"a copy being marked": {change: `INSERT INTO outbox.environment (name, marking) VALUES ('', true)`},
		"a locked lane":       {lock: `SELECT FROM outbox.lanes FOR UPDATE`},
		"a locked row":        {lock: `SELECT FROM outbox.queue FOR UPDATE`},
	} {
		r.Exec(`DELETE FROM outbox.messages; DELETE FROM outbox.wake; DELETE FROM outbox.lanes; DELETE FROM outbox.environment;
			INSERT INTO outbox.lanes (destination, type) VALUES ('crm', 'webhook');
			UPDATE outbox.lanes SET next_at[0] = now() + '500 seconds';
			SELECT outbox.enqueue('k', 'crm', '1');` + c.change)
		lock := r.LockWith(c.lock)
		if c.plan.Bytes == 0 {
			c.plan = roomForNine
		}
		claimed, left, err := listener.ClaimNew(t.Context(), c.plan)
		r.Must(err)
		r.Must(lock.Rollback(t.Context()))
		untouched := apptest.Value[bool](r, `
			SELECT EXISTS (SELECT FROM outbox.wake WHERE message_id IS NOT NULL) AND NOT EXISTS (SELECT FROM outbox.queue WHERE lease_id IS NOT NULL)`)
		if (len(claimed) > 0) != c.taken || left == c.taken || untouched == c.taken {
			t.Errorf("with %s it took %d; left something: %v; left the row and its wake alone: %v", name, len(claimed), left, untouched)
		}
	}
}

func TestADaemonAnswersRingsWithShortClaimsAndStillFindsTheRest(t *testing.T) {
	r := newRigWithServer(t, nil)
	r.Config.Environment = "production"
	r.Exec(`CREATE SEQUENCE outbox.short_claims;
		CREATE FUNCTION outbox.note_short() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN PERFORM nextval('outbox.short_claims'); RETURN NULL; END $$;
		CREATE TRIGGER note_short AFTER UPDATE ON outbox.queue FOR EACH ROW WHEN (current_query() LIKE '%claim_new%') EXECUTE FUNCTION outbox.note_short()`)
	r.As(migrations.Dispatcher).Start()
	sent := 0
	r.Until("three short claims have been made", func() bool {
		sent++
		r.Enqueue(fmt.Sprint(sent), apptest.CRM, "1")
		return apptest.Value[bool](r, `SELECT last_value >= 3 FROM outbox.short_claims`)
	})
	r.Exec(`SELECT outbox.enqueue('later', 'crm', '1', send_after => now() + '100 ms')`)
	r.Enqueue("email", apptest.Email, apptest.EmailPayload)
	r.AwaitCount(dedupe.StateSent, sent+2)
	if again := apptest.Value[int](r, `SELECT count(*) FROM outbox.messages WHERE attempts <> 1`); again > 0 {
		t.Errorf("%d messages did not take exactly one attempt", again)
	}
}
