package dedupe_test

import (
	"cmp"
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/catalog"
)

// TestMain makes the histories the same on every run. To search further:
//
//	go test ./internal/dedupe -rapid.seed=0 -rapid.checks=1000000
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "10000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func TestNoHistoryRepeatsOrLosesAMessageOfAnyType(t *testing.T) {
	t.Parallel()
	for _, kind := range catalog.Types {
		if !kind.Defaults.MayRepeat {
			t.Run(kind.Name, func(t *testing.T) {
				t.Parallel()
				rapid.Check(t, func(t *rapid.T) { newWorld(t, kind.Defaults.Traits).live() })
			})
		}
	}
}

// The provider is as weak as the traits allow. Without RetriedInDoubt, for one,
// it ignores the idempotency key.
func TestNoHistoryRepeatsOrLosesAMessageWithAnyTraits(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		has := func(name string) bool { return rapid.Bool().Draw(t, name) }
		newWorld(t, dedupe.Traits{
			RetriedInDoubt: has("retried in doubt"), WindowFromDoubt: has("window from doubt"),
			ResentIfNotFound: has("resent if not found"), FinalAtOnce: has("final at once"),
		}).live()
	})
}

// world is one message, the workers that have leased it, and its provider.
type world struct {
	t        *rapid.T
	policy   dedupe.Policy
	now      time.Time
	db       database
	backups  []database
	workers  []*worker
	provider provider
	healthy  bool
	// amnesia follows a restore that did not put the row in doubt. Nothing may
	// repeat even then, but the row cannot know that it had no effect.
	amnesia bool
	// credential is every worker's, unless changesCredentials. A world with that has no
	// restores, since one can forget which account a request went to.
	credential         string
	changesCredentials bool
}

func oneOf[T any](w *world, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(w.t, label)
}

func newWorld(t *rapid.T, traits dedupe.Traits) *world {
	w := &world{t: t, now: epoch, provider: provider{ignoresKeys: !traits.RetriedInDoubt, kept: map[string]keptReply{}}}
	w.credential, w.changesCredentials = "a1", oneOf(w, "credentials change", false, false, true)
	traits.ResentIfNotFound = traits.ResentIfNotFound && oneOf(w, "on_no_match: send", true, true, false)
	w.policy = dedupe.Policy{
		Traits:      traits,
		KeyWindow:   oneOf(w, "key_window", 23*time.Hour, time.Minute),
		Settle:      oneOf(w, "settle", 10*time.Minute, time.Second),
		GiveUpAfter: oneOf(w, "give_up_after", 1000*time.Hour, 72*time.Hour, time.Minute),
		LookFirst:   oneOf(w, "look_first", false, true),
	}
	w.db = database{due: epoch, Row: dedupe.Row{
		State: dedupe.StatePending, CreatedAt: epoch,
		SendAfter:  oneOf(w, "send_after", time.Time{}, time.Time{}, at(-time.Hour), at(30*time.Hour)),
		SendBefore: oneOf(w, "send_before", time.Time{}, time.Time{}, at(time.Hour), at(50*time.Hour)),
	}}
	w.db.FollowUp = traits.MovesMoney && oneOf(w, "refund", false, true)
	w.backups = []database{w.db}
	w.pass(oneOf(w, "backlog", 0, 2*keyLife))
	return w
}

func (w *world) live() {
	const toTheEnd = 4
	for range 30 {
		switch oneOf(w, "event", "work", "work with a wait", "wait", "restore", "work and stall", "resume", "provider", "operator", "crash loop") {
		case "work":
			w.claim().run(toTheEnd)
		case "work with a wait":
			k := w.claim()
			k.run(oneOf(w, "steps", 1, 2, 0))
			w.wait()
			k.run(toTheEnd)
		case "work and stall": // A worker that is never resumed has crashed.
			w.claim().run(oneOf(w, "steps", 2, 1, 0))
		case "crash loop":
			for range 6 {
				w.claim().run(2)
			}
		case "resume":
			w.workers = slices.DeleteFunc(w.workers, func(k *worker) bool { return k.step == nil })
			if n := len(w.workers); n > 0 {
				w.workers[n-1-rapid.IntRange(0, n-1).Draw(w.t, "workers back")].run(oneOf(w, "steps", toTheEnd, 1))
			}
		case "wait":
			w.wait()
		case "restore":
			w.restore()
		case "provider":
			w.provider.completeErrors(w.now)
			w.provider.finishProcessing(oneOf(w, "debit", dedupe.Sent, dedupe.Declined))
		case "operator":
			w.operate()
		}
		w.judge()
		if w.db != w.backups[len(w.backups)-1] {
			w.backups = append(w.backups, w.db)
		}
	}

	w.healthy, w.credential = true, cmp.Or(w.db.Credential, w.credential)
	w.provider.finishProcessing(dedupe.Sent)
	for range 5 {
		w.claim().run(toTheEnd)
		w.judge()
	}
	w.pass(w.policy.Settle)
	w.provider.completeErrors(w.now)
	w.provider.finishProcessing(dedupe.Sent)
	w.claim().run(toTheEnd)
	w.judge()
	if s := w.db.State; s == dedupe.StatePending || s == dedupe.StateProcessing {
		w.t.Fatalf("with a healthy provider, the row stays %+v", w.db.Row)
	}
}

func (w *world) wait() {
	w.pass(oneOf(w, "wait", keyLife, w.policy.KeyWindow-time.Second, w.policy.Settle, time.Second, lease, time.Hour))
}

func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(max(d, 0))
	w.provider.catchUp(w.now)
}

// restore goes back to a backup, with or without reconcile --after-restore.
// Surviving one takes a key and a window that runs from when the message became due.
func (w *world) restore() {
	if w.policy.WindowFromDoubt || !w.policy.RetriedInDoubt || w.changesCredentials {
		return
	}
	w.db, w.amnesia = oneOf(w, "backup", w.backups...), true
	for _, e := range w.provider.errors {
		e.forgotten = true
	}
	db := &w.db
	if db.State == dedupe.StatePending && !w.now.Before(db.SendAfter) && oneOf(w, "after-restore", false, true) {
		db.owner, db.due, db.PermitUntil, db.DoubtSince = nil, w.now, time.Time{}, db.FirstDue()
		db.DoubtUntil = slices.MaxFunc([]time.Time{db.DoubtUntil, w.now}, time.Time.Compare)
		w.amnesia = false
	}
}

// operate is retry, cancel, replace or resolve, by someone who tells the truth.
func (w *world) operate() {
	db, p := &w.db, &w.provider
	switch db.State {
	case dedupe.StateFailed, dedupe.StateCancelled:
		*db = database{due: w.now, Row: dedupe.Row{
			State: dedupe.StatePending, CreatedAt: db.CreatedAt, SendAfter: db.SendAfter, SendBefore: db.SendBefore, FollowUp: db.FollowUp,
		}}
	case dedupe.StatePending:
		switch {
		case db.owner != nil && db.due.After(w.now):
		case !db.InDoubt() && oneOf(w, "cancel", false, true):
			db.State, db.owner = dedupe.StateCancelled, nil
		case !db.InDoubt() && oneOf(w, "replace", false, true):
			db.owner, db.due, db.PermitUntil, db.firstClaim = nil, w.now, time.Time{}, time.Time{}
		default:
			db.due = w.now
		}
	case dedupe.StateUnknown:
		writing := slices.ContainsFunc(w.workers, func(k *worker) bool { return k.mayWrite && w.now.Before(k.leaseEnd) })
		switch {
		case len(p.effects) == 1 && p.effects[0].status == dedupe.Sent:
			db.State, db.DoubtSince, db.owner = dedupe.StateSent, time.Time{}, nil
		case len(p.effects) == 0 && len(p.underway) == 0 && !writing:
			for _, e := range p.errors {
				e.closed = true // The provider's support has said so.
			}
			db.State, db.DoubtSince, db.owner = dedupe.StateFailed, time.Time{}, nil
		}
	default:
	}
}

// judge checks the row's state against the provider's own count.
func (w *world) judge() {
	row, effects := w.db.Row, w.provider.effects
	only := func(status dedupe.Outcome) bool { return len(effects) == 1 && effects[0].status == status }
	truthful := len(effects) <= 1
	switch row.State {
	case dedupe.StateSent:
		truthful = only(dedupe.Sent)
	case dedupe.StateDeclined:
		truthful = only(dedupe.Declined)
	case dedupe.StateProcessing:
		truthful = len(effects) == 1
	case dedupe.StateFailed, dedupe.StateCancelled:
		truthful = truthful && !row.InDoubt() && (len(effects) == 0 || w.amnesia)
	default:
	}
	if !truthful {
		w.t.Fatalf("%d effects at %v, and the row is %+v", len(effects), w.now, row)
	}
}

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(d time.Duration) time.Time { return epoch.Add(d) }
