// Package reconcile learns from a provider what became of a message. It adopts
// what a look shows, or permits one more request. It never sends.
package reconcile

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Provider is senders.Provider without Send, so that nothing here can send.
type Provider interface {
	outbox.Preparer
	Look(ctx context.Context, req senders.LookRequest) senders.LookResult
	Credential() senders.Credential
	Recognise(ctx context.Context, req senders.WitnessRequest) senders.LookResult
}

// Reconciler makes the looks for one destination.
type Reconciler struct {
	Store       *outbox.Store
	Destination string
	Provider    Provider
	Settings    senders.Settings
	// LeaseMargin is how much longer a lease lasts than one request.
	LeaseMargin time.Duration
	// Interval is the first wait between looks at a processing or unknown message.
	Interval time.Duration

	witnessed witnessed
}

// reading is what all the requests of one look share.
type reading struct {
	credential senders.Credential
	pace       func(context.Context) error
	// followed is set for a follow-up.
	followed *senders.Followed
}

// Look makes one look at a leased message, and returns the change to record.
// Prepaid means that the claim has already taken a slot of the destination's
// rate, which the look's first request then uses.
func (r *Reconciler) Look(ctx context.Context, m *outbox.Message, prepaid bool) (outbox.Change, senders.LookResult) {
	prepared, err := m.Request(r.Provider)
	if err != nil {
		return m.RefusePayload(err), senders.LookResult{Verdict: dedupe.Unavailable}
	}
	followed, instead := r.takeTurn(ctx, m)
	if instead != nil {
		return *instead, senders.LookResult{Verdict: dedupe.Unavailable}
	}
	leased, stopRenewing := r.Store.KeepMessage(ctx, m, r.lease())
	defer stopRenewing()

	started, with := m.Now(), reading{r.Provider.Credential(), r.pacer(prepaid), followed}
	m.UseCredential(with.credential.Fingerprint)

	look := r.readProvider(leased, m, prepared.Frozen, with)
	// Only the charge's own account can show its intent.
	listEnded, sameAccount := m.Now(), look.Result.Sighting != nil
	if !sameAccount && m.NeedsSameAccount(look.Verdict, look.Result.Outcome) {
		account := r.recognise(leased, m, with)
		if sameAccount = account.Verdict == dedupe.Match; !sameAccount && account.Verdict != dedupe.NoMatch {
			look = account
		}
	}
	if ctx.Err() != nil && look.Verdict == dedupe.Inconclusive {
		return m.Release(), look
	}

	ended := m.Now()
	// A list can permit a send only if it was begun after the last request had
	// settled, so its time must err early. It is taken as the time of the claim,
	// or earlier still if the look used a list that another look had begun.
	seen := dedupe.LookResult{
		Verdict: look.Verdict, Outcome: look.Result.Outcome, SameAccount: sameAccount, IfSettled: look.IfSettled,
		Listed: m.Claimed.Add(min(0, listEnded.Sub(started)-look.Age)), Ended: ended,
	}
	next := r.Settings.Policy().AfterLook(m.Row, seen)
	if next.Vouched {
		if err := r.Store.Vouch(leased, m, with.credential.Fingerprint); err != nil {
			look, next = databaseFault(err), dedupe.Next{Row: m.Row}
		}
	}
	return r.conclude(m, prepared, look, next, started, ended), look
}

func (r *Reconciler) readProvider(ctx context.Context, m *outbox.Message, frozen []byte, with reading) senders.LookResult {
	s := &r.Settings
	if s.FinalAtOnce && m.Caution == dedupe.LateReply && m.ProviderID != "" {
		// A worker that had lost its lease heard this id. Such a provider gives an
		// id only for what it has accepted, so there is nothing more to read.
		return senders.LookResult{Verdict: dedupe.Match, Result: senders.Result{Outcome: dedupe.Sent, ProviderID: m.ProviderID}}
	}
	req := senders.LookRequest{
		Key: m.Key, Frozen: frozen, HeardID: m.ProviderID, Caution: m.Caution, Since: m.DoubtSince,
		Credential: with.credential, Timeout: s.Timeout, Pace: with.pace, Followed: with.followed,
	}
	if !s.WindowFromDoubt || s.LookFirst > 0 {
		req.Since = m.CreatedAt.Add(-s.LookFirst)
	}
	if err := r.allowForBatches(ctx, m, &req); err != nil {
		return interruptedBy("cannot read the message's batch", err)
	}
	// A processing message is fetched by its id. An unknown one is listed even if
	// it has an id, because only a list can show that its key took effect twice.
	if m.State == dedupe.StateProcessing {
		req.ProviderID = m.ProviderID
	}
	if s.MovesMoney && req.ProviderID == "" {
		var err error
		if req.Superseded, err = r.Store.Superseded(ctx, m); err != nil {
			return databaseFault(err)
		}
	}
	return r.Provider.Look(ctx, req)
}

// conclude turns a look's result into a change.
func (r *Reconciler) conclude(
	m *outbox.Message, prepared senders.Prepared, look senders.LookResult, next dedupe.Next, started, ended time.Time,
) outbox.Change {
	result, took := look.Result, ended.Sub(started)
	wait := max(r.Settings.Retry.Delay(m.Waits), result.RetryAfter)
	if next.When == dedupe.Watch {
		wait = m.WatchDelay(next.State, r.Interval)
	}

	c := m.Change(next, wait)
	c.Entry = &outbox.Entry{
		At: started, Kind: outbox.KindLook, Outcome: look.Verdict.String(), DurationMS: int(took.Milliseconds()),
		HTTPStatus: result.Status, ErrorCode: result.Code, Detail: result.Detail, ProviderID: result.ProviderID,
	}
	c.Thaw, c.Sighting = next.State.Finished() || (m.InDoubt() && !next.InDoubt()), result.Sighting
	if look.Verdict == dedupe.Match && next.Cause != dedupe.CauseOtherAccount {
		c.ProviderID = result.ProviderID
	}
	// A charge that was never sent from here has no frozen request. Later looks
	// and audits need one, whatever happens to its payload.
	if !m.Frozen && (prepared.Charge != nil || m.FollowUp) && (look.Verdict == dedupe.Match || next.InDoubt()) {
		c.Request, c.Charge = prepared.Frozen, (*outbox.Charge)(prepared.Charge)
	}
	if result.NextRequest != "" && next.State == dedupe.StatePending {
		c.Request, c.Charge, c.ProviderID = []byte(result.NextRequest), (*outbox.Charge)(prepared.Charge), result.ProviderID
	}
	// Any other look keeps the stored error, which says why the message is in its state.
	if next.State != m.State || (next.State == dedupe.StatePending && (look.Verdict == dedupe.Inconclusive || m.FollowUp && m.Attempts == 0)) {
		c.Explain(next.Cause, result.Code, result.Detail)
	}
	return c
}

func (r *Reconciler) lease() time.Duration { return r.Settings.Lease(r.LeaseMargin) }
