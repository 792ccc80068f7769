package dedupe_test

import (
	"cmp"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// batchWorker follows the engine from the claim of one leader. It can stall or die between steps.
type batchWorker struct {
	steps           []func()
	token, leader   int
	leaseEnd        time.Time
	credential      string
	members         []int
	rows            map[int]dedupe.Row
	batch           int
	started, sendBy time.Time
}

func (k *batchWorker) then(step func()) { k.steps = append(k.steps, step) }

func (k *batchWorker) run(steps int) {
	for ; steps > 0 && k != nil && len(k.steps) > 0; steps-- {
		step := k.steps[0]
		k.steps = k.steps[1:]
		step()
	}
}

// claim waits until a row is due, and leases it. It returns nil if it never will be.
func (m *mailing) claim(i int) *batchWorker {
	if m.rows[i].State.Finished() || m.rows[i].due.IsZero() {
		return nil
	}
	m.pass(m.rows[i].due.Sub(m.now))
	m.serial++
	k := &batchWorker{token: m.serial, leader: i, leaseEnd: m.now.Add(lease), credential: "a1", rows: map[int]dedupe.Row{}}
	if m.changesCredentials && !m.healthy {
		k.credential = pick(m, "credential", "a1", "a1", "a2", "b1")
	}
	m.workers = append(m.workers, k)
	m.lease(k, i)

	switch d := m.policy.Decide(k.rows[i], m.now); {
	case d.Step == dedupe.Skip:
		k.then(func() { m.record(k, i, d.Next) })
	case d.Step == dedupe.Look:
		k.then(func() { m.look(k) })
	case m.rows[i].batch != 0:
		k.then(func() { m.takeBatch(k) })
	default:
		k.sendBy = d.NotAfter
		k.then(func() { m.fillBatch(k) })
	}
	return k
}

// lease also loads the row.
func (m *mailing) lease(k *batchWorker, i int) {
	r := &m.rows[i]
	r.token, r.started, r.due = k.token, false, k.leaseEnd
	row := r.Row
	row.TriedFor = m.now.Sub(r.CreatedAt)
	row.OtherCredential = r.InDoubt() && r.Credential != "" && r.Credential != k.credential
	row.Stranded = r.batch != 0 && len(m.membersOf(r.batch)) != r.size
	if !r.InDoubt() && r.CreatedAt.Equal(m.restoredAt) {
		row.RestoredAt = m.restoredAt
	}
	k.rows[i], k.members = row, append(k.members, i)
}

func (m *mailing) membersOf(batch int) (members []int) {
	for i, r := range m.rows {
		if r.batch == batch {
			members = append(members, i)
		}
	}
	return members
}

func (m *mailing) owns(k *batchWorker, i int) bool {
	return m.rows[i].token == k.token && m.now.Before(k.leaseEnd)
}

// fillBatch is outbox.fill_batch, by a process with any setting.
func (m *mailing) fillBatch(k *batchWorker) {
	fresh := func(r bulkRow) bool {
		return r.State == dedupe.StatePending && !r.InDoubt() && r.Caution == "" && r.PermitUntil.IsZero() && !r.CreatedAt.Equal(m.restoredAt)
	}
	if leader := m.rows[k.leader]; m.owns(k, k.leader) && fresh(leader) {
		most := min(leader.most, pick(m, "batch", recipients, recipients, 2, 1))
		for i, r := range m.rows {
			if len(k.members) < most && fresh(r) && !r.due.After(m.now) && r.most == leader.most {
				m.lease(k, i)
			}
		}
	}
	if len(k.members) > 1 {
		k.batch = k.token
	}
	k.then(func() { m.begin(k) })
}

// takeBatch is outbox.take_batch. It leaves all else to the rule, even what the SQL checks too.
func (m *mailing) takeBatch(k *batchWorker) {
	if !m.owns(k, k.leader) {
		m.giveBack(k)
		return
	}
	k.batch = m.rows[k.leader].batch
	members := m.membersOf(k.batch)
	if slices.ContainsFunc(members, func(i int) bool { return m.rows[i].started && m.rows[i].due.After(m.now) }) {
		m.giveBack(k)
		return
	}
	failed := slices.ContainsFunc(members, func(i int) bool { return m.rows[i].Caution == dedupe.BatchError })
	var rows []dedupe.Row
	for _, i := range members {
		if r := &m.rows[i]; failed && (r.Caution == "" || r.Caution == dedupe.LateReply) {
			r.Caution = dedupe.BatchError
		}
		if i != k.leader {
			m.lease(k, i)
		}
		rows = append(rows, k.rows[i])
	}
	k.members = members
	followers := slices.DeleteFunc(slices.Clone(members), func(i int) bool { return i == k.leader })

	var step dedupe.BatchStep
	switch step, k.sendBy = m.policy.DecideBatch(rows, m.now); step {
	case dedupe.Resend:
		k.then(func() { m.begin(k) })
	case dedupe.AwaitLooks:
		k.members = followers
		m.giveBack(k)
		k.then(func() {
			m.record(k, k.leader, dedupe.Next{Row: k.rows[k.leader], When: dedupe.At, Time: m.now.Add(m.policy.Settle)})
		})
	case dedupe.Strand:
		row := k.rows[k.leader]
		row.Stranded = true
		k.rows[k.leader], k.members = row, followers
		m.giveBack(k)
		k.then(func() { m.look(k) })
	}
}

// giveBack writes the rows as they were loaded, one at a time.
func (m *mailing) giveBack(k *batchWorker) {
	for _, i := range k.members {
		k.then(func() { m.record(k, i, dedupe.Next{Row: k.rows[i], When: dedupe.Again}) })
	}
}

func (m *mailing) begin(k *batchWorker) {
	if slices.ContainsFunc(k.members, func(i int) bool { return !m.owns(k, i) }) {
		m.giveBack(k)
		return
	}
	k.started = m.now
	for _, i := range k.members {
		r := &m.rows[i]
		r.started, r.DoubtSince, r.DoubtUntil, r.PermitUntil = true, cmp.Or(r.DoubtSince, m.now), r.due, time.Time{}
		if r.Credential = k.credential; r.batch == 0 {
			r.batch, r.size = k.batch, len(k.members)
		}
	}
	k.then(func() { m.send(k) })
}

func (m *mailing) send(k *batchWorker) {
	if !m.now.Before(k.leaseEnd) || (!k.sendBy.IsZero() && !m.now.Before(k.sendBy)) {
		m.giveBack(k)
		return
	}
	key := postKey{k.credential, cmp.Or(k.batch, -1-k.leader)}
	reply := dedupe.SendResult{Started: k.started, Ended: m.now}
	reply.Outcome, reply.Caution = m.transmit(key, k.members)
	for _, i := range k.members {
		next, split := m.policy.AfterSend(k.rows[i], reply), false
		if k.batch != 0 {
			next, split = m.policy.AfterBatchSend(k.rows[i], reply)
		}
		if k.batch != 0 && next.State == dedupe.StateFailed && next.Cause != dedupe.CauseGaveUp {
			m.t.Fatalf("email %d failed for its batch", i)
		}
		k.then(func() {
			switch r := &m.rows[i]; {
			case m.record(k, i, next):
				if split {
					r.most = (len(k.members) + 1) / 2
				}
				if reply.Caution != "" {
					m.post.forgetError(key)
				}
			case !r.State.Finished() && (reply.Caution != "" || reply.Outcome == dedupe.Sent):
				r.Caution, r.PermitUntil = cmp.Or(r.Caution, reply.Caution.Late(), dedupe.LateReply), time.Time{}
			}
		})
	}
}

// transmit is the network and the provider's moods.
func (m *mailing) transmit(key postKey, members []int) (dedupe.Outcome, dedupe.Caution) {
	r, fate := post{key, members, len(members), m.now, m.now}, "answered"
	if !m.healthy {
		fate = pick(m, "request", "answered", "answered", "reply lost", "lost", "late", "refused")
		r.shownAt = m.now.Add(pick(m, "list lag", m.policy.Settle, 0))
		if len(members) > 1 {
			r.queued = rapid.IntRange(0, len(members)).Draw(m.t, "queued")
		}
	}
	switch fate {
	case "answered":
		if m.post.serve(r) == dedupe.Sent {
			return dedupe.Sent, ""
		}
		if !m.healthy && pick(m, "over quota", false, true) {
			return dedupe.Held, dedupe.BatchOverQuota
		}
		return dedupe.Doubt, dedupe.BatchError
	case "reply lost":
		m.post.serve(r)
	case "late":
		r.arrivesAt = r.shownAt
		m.post.underway = append(m.post.underway, r)
	case "refused":
		return pick(m, "refusal", dedupe.Rejected, dedupe.Throttled, dedupe.Retry, dedupe.Blocked), ""
	}
	return dedupe.Doubt, ""
}

func (m *mailing) look(k *batchWorker) {
	row := k.rows[k.leader]
	look := dedupe.LookResult{Verdict: dedupe.NoMatch, Listed: m.now}
	for _, e := range m.post.emails[k.leader] {
		if !e.listedAt.After(m.now) && accountOf(e.credential) == accountOf(k.credential) {
			look.Verdict, look.Outcome = dedupe.Match, dedupe.Sent
		}
	}
	look.SameAccount = row.OtherCredential && accountOf(row.Credential) == accountOf(k.credential)
	if !m.healthy && pick(m, "list fails", false, false, false, false, true) {
		look.Verdict, look.Outcome = pick(m, "verdict", dedupe.Inconclusive, dedupe.Unavailable), dedupe.Doubt
	}
	k.then(func() {
		look.Ended = m.now
		m.record(k, k.leader, m.policy.AfterLook(row, look))
	})
}

// record writes one row's result, unless its lease has passed to another.
func (m *mailing) record(k *batchWorker, i int, next dedupe.Next) bool {
	r := &m.rows[i]
	if r.token != k.token {
		return false
	}
	r.token, r.started = 0, false
	r.State, r.DoubtSince, r.DoubtUntil, r.PermitUntil = next.State, next.DoubtSince, next.DoubtUntil, next.PermitUntil
	if next.Caution != k.rows[i].Caution {
		r.Caution = cmp.Or(next.Caution, r.Caution)
	}
	if next.Vouched {
		r.Credential = k.credential
	}
	if !next.InDoubt() {
		r.batch = 0
		if r.Caution == dedupe.BatchOverQuota {
			r.Caution = ""
		}
	}
	switch next.When {
	case dedupe.Backoff, dedupe.Watch:
		r.due = m.now.Add(time.Second)
	case dedupe.Again:
		r.due = m.now
	case dedupe.At:
		r.due = next.Time
	case dedupe.Never:
		r.due = time.Time{}
	}
	return true
}
