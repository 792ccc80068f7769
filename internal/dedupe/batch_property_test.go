package dedupe_test

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
)

func TestNoHistoryOfBatchesRepeatsOrLosesAnEmail(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) { newMailing(t).live() })
}

const recipients = 3

// bulkRow is what the SQL keeps of one bulk email.
type bulkRow struct {
	dedupe.Row
	due time.Time
	// token is its lease, or 0.
	token   int
	started bool
	// batch is the key of its frozen request's batch, or 0. size is that batch's, and most the largest that it may join.
	batch, size, most int
}

// mailing is a few bulk emails, the workers that have leased them, and their provider.
type mailing struct {
	t          *rapid.T
	policy     dedupe.Policy
	now        time.Time
	rows       [recipients]bulkRow
	restoredAt time.Time
	backups    [][recipients]bulkRow
	workers    []*batchWorker
	post       postOffice
	// serial numbers the leases and the batches.
	serial  int
	healthy bool
	// As in world, a mailing that changes credentials has no restores.
	changesCredentials bool
}

func pick[T any](m *mailing, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(m.t, label)
}

func newMailing(t *rapid.T) *mailing {
	m := &mailing{t: t, now: epoch, post: postOffice{keys: map[postKey]keptBatch{}}}
	m.changesCredentials = pick(m, "credentials change", false, false, true)
	m.policy = dedupe.Policy{
		Traits: email.Type.Defaults.Traits, KeyWindow: 23 * time.Hour, Settle: pick(m, "settle", 10*time.Minute, time.Second),
		GiveUpAfter: pick(m, "give_up_after", 72*time.Hour, time.Minute),
	}
	for i := range m.rows {
		m.rows[i] = m.newRow()
	}
	m.backups = append(m.backups, m.rows)
	return m
}

func (m *mailing) newRow() bulkRow {
	return bulkRow{Row: dedupe.Row{State: dedupe.StatePending, CreatedAt: m.now}, due: m.now, most: recipients}
}

func (m *mailing) live() {
	const toTheEnd = 10
	for range 20 {
		i := pick(m, "email", 0, 1, 2)
		switch pick(m, "event", "work", "work on all", "work and stall", "resume", "wait", "operator", "restore") {
		case "work":
			m.claim(i).run(toTheEnd)
		case "work on all":
			for i := range m.rows {
				m.claim(i).run(toTheEnd)
			}
		case "work and stall": // It can die with only some members' results recorded.
			m.claim(i).run(rapid.IntRange(0, 5).Draw(m.t, "steps"))
		case "resume":
			m.workers = slices.DeleteFunc(m.workers, func(k *batchWorker) bool { return len(k.steps) == 0 })
			if len(m.workers) > 0 {
				m.workers[rapid.IntRange(0, len(m.workers)-1).Draw(m.t, "worker")].run(pick(m, "steps", toTheEnd, 1))
			}
		case "wait":
			m.pass(pick(m, "wait", m.policy.Settle, lease, keyLife, m.policy.KeyWindow-time.Second))
		case "operator":
			m.operate(i)
		case "restore":
			m.restore(i)
		}
		m.judge()
		m.backups = append(m.backups, m.rows)
	}

	m.healthy = true
	for round := range 8 {
		// A batch whose key replays an error is tried again until its window ends.
		if round == 4 && slices.ContainsFunc(slices.Collect(maps.Values(m.post.keys)), func(k keptBatch) bool { return k.outcome == dedupe.Doubt }) {
			m.pass(m.policy.KeyWindow)
		}
		for i := range m.rows {
			m.claim(i).run(toTheEnd)
		}
	}
	m.pass(m.policy.Settle)
	m.judge()
	if slices.ContainsFunc(m.rows[:], func(r bulkRow) bool { return r.State == dedupe.StatePending }) {
		m.t.Fatalf("with a healthy provider, a row stays pending: %+v", m.rows)
	}
}

func (m *mailing) pass(d time.Duration) {
	m.now = m.now.Add(max(d, 0))
	m.post.catchUp(m.now)
}

// restore stops every worker, goes back to a backup, and runs reconcile --after-restore.
// One row may be lost, and inserted again by its producer.
func (m *mailing) restore(lost int) {
	if m.changesCredentials {
		return
	}
	m.rows, m.restoredAt, m.workers = m.backups[rapid.IntRange(0, len(m.backups)-1).Draw(m.t, "backup")], m.now, nil
	for i := range m.rows {
		if r := &m.rows[i]; r.State == dedupe.StatePending {
			r.token, r.due, r.PermitUntil, r.Caution = 0, m.now, time.Time{}, dedupe.BatchForgotten
			r.DoubtSince, r.DoubtUntil = r.CreatedAt, slices.MaxFunc([]time.Time{r.DoubtUntil, m.now}, time.Time.Compare)
		}
	}
	if pick(m, "a row is lost", false, true) {
		m.rows[lost] = m.newRow()
	}
	m.backups = nil
}

// operate is a provider's event, or a cancel. Either takes the row out of any batch.
func (m *mailing) operate(i int) {
	switch r := &m.rows[i]; {
	case r.State.Finished():
	case r.InDoubt() && len(m.post.emails[i]) > 0:
		*r = bulkRow{Row: dedupe.Row{State: dedupe.StateSent}}
	case !r.InDoubt() && r.token == 0 && m.restoredAt.IsZero():
		*r = bulkRow{Row: dedupe.Row{State: dedupe.StateCancelled}}
	}
}

// judge checks each row's state against the provider's own count.
func (m *mailing) judge() {
	for i, r := range m.rows {
		n := len(m.post.emails[i])
		noEffect := r.State == dedupe.StateFailed || r.State == dedupe.StateCancelled
		if n > 1 || (r.State == dedupe.StateSent && n != 1) || (noEffect && (n > 0 || r.InDoubt())) {
			m.t.Fatalf("email %d went %d times by %v, and its row is %+v", i, n, m.now, r)
		}
	}
}

// postOffice models how Resend may treat batches. It knows nothing of the rule.
type postOffice struct {
	emails   [recipients][]effect
	keys     map[postKey]keptBatch
	underway []post
}

// postKey has a batch's key, or the negative of a single email's number from 1. At worst, credentials share no keys.
type postKey struct {
	credential string
	key        int
}

type keptBatch struct {
	until   time.Time
	outcome dedupe.Outcome
}

// post is a request that arrives. Only its first `queued` members are, and then it is answered with an error.
type post struct {
	postKey
	members            []int
	queued             int
	arrivesAt, shownAt time.Time
}

func (p *postOffice) serve(r post) dedupe.Outcome {
	if kept := p.keys[r.postKey]; r.arrivesAt.Before(kept.until) {
		return kept.outcome
	}
	for _, i := range r.members[:r.queued] {
		p.emails[i] = append(p.emails[i], effect{dedupe.Sent, r.shownAt, r.credential})
	}
	outcome := dedupe.Sent
	if r.queued < len(r.members) {
		outcome = dedupe.Doubt
	}
	p.keys[r.postKey] = keptBatch{r.arrivesAt.Add(keyLife), outcome}
	return outcome
}

// forgetError drops the key of a partly queued batch. It does so only once the error is on
// record, with no other request on its way. Otherwise that is a risk which the guarantees state.
func (p *postOffice) forgetError(key postKey) {
	if p.keys[key].outcome == dedupe.Doubt && len(p.underway) == 0 {
		delete(p.keys, key)
	}
}

func (p *postOffice) catchUp(now time.Time) {
	slices.SortStableFunc(p.underway, func(a, b post) int { return cmp.Compare(a.arrivesAt.Unix(), b.arrivesAt.Unix()) })
	for ; len(p.underway) > 0 && !p.underway[0].arrivesAt.After(now); p.underway = p.underway[1:] {
		p.serve(p.underway[0])
	}
}
