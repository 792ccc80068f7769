package hooks

import (
	"cmp"
	"context"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// read takes an event as a reason to read its payment, and records what the read shows. So
// it does not matter how late an event is, how often it comes, or in what order.
func (w *Worker) read(ctx context.Context, reader senders.HintReader, h outbox.Hint) (err error) {
	req := senders.HintRequest{Event: h.Event, Timeout: w.Settings.Timeout, Pace: w.pace}
	if h.MessageID == 0 {
		if h.MessageID, err = w.findCharge(ctx, reader, h, req); err != nil {
			return err
		}
	}
	m, err := w.Store.HintSubject(ctx, h)
	switch {
	case err != nil:
		return err
	case m.Account != nil && *m.Account != h.Scope, m.State == dedupe.StateFailed, m.State == dedupe.StateCancelled:
		return senders.ErrNotOurs
	case m.InFlight, m.State == dedupe.StatePending:
		return errNotYet
	case m.State == dedupe.StateUnknown:
		// Only a look may settle it: a look lists, and so would see a second payment under the key.
		return cmp.Or(w.Store.HurryForHint(ctx, h), errNotYet)
	case m.ProviderID != "" && m.ProviderID != h.Object:
		return senders.ErrNotOurs
	case m.ProviderID != "" && m.State == dedupe.StateSent && h.Part == "":
		// Paid is final, so the event that follows every charge costs no request.
		return w.Store.FinishHint(ctx, h)
	}

	if err := w.follow(ctx, reader, h, m, req); err != nil {
		return err
	}
	if h.Name == senders.EventDisputed {
		detail, opened, err := reader.Dispute(ctx, req)
		if err != nil {
			return err
		}
		if err := w.Store.NoteDispute(ctx, h.MessageID, detail, opened); err != nil {
			return err
		}
	}
	return w.Store.FinishHint(ctx, h)
}

// findCharge is for an event that does not say whose its payment is, such as a dispute's.
func (w *Worker) findCharge(ctx context.Context, reader senders.HintReader, h outbox.Hint, req senders.HintRequest) (int64, error) {
	// A copy may not ask even this about a charge that came with it.
	switch view, err := w.Store.HintInCopy(ctx, h); {
	case err != nil:
		return 0, err
	case view.IsCopy && !view.Own && view.Undecided:
		return 0, errNotYet
	case view.IsCopy && !view.Own:
		return 0, senders.ErrNotOurs
	}
	owner, err := reader.Whose(ctx, req)
	if err != nil {
		return 0, err
	}
	id, err := w.Store.TieHint(ctx, h, owner)
	if err == nil && id == 0 {
		err = senders.ErrNotOurs
	}
	return id, err
}

// follow reads the charge's payment, and makes its row and its refunds agree.
func (w *Worker) follow(ctx context.Context, reader senders.HintReader, h outbox.Hint, m outbox.Subject, req senders.HintRequest) error {
	payment := senders.Payment{Key: m.Key, ProviderID: m.ProviderID, Charge: senders.Charge{Account: h.Scope, Customer: m.Customer}}
	if m.ProviderID == "" && m.Customer == "" {
		// It was imported, and will be searched for among its customer's payments.
		owner, err := reader.Whose(ctx, req)
		if err != nil {
			return err
		}
		payment.Customer = owner.Customer
	}
	look := reader.Sight(ctx, senders.SightRequest{
		Payment: payment, Refunds: h.Part != "" && h.Name == "", Timeout: req.Timeout, Pace: req.Pace,
	})
	switch seen := look.Result.Sighting; {
	case look.Verdict == dedupe.NoMatch, seen != nil && seen.Intent != h.Object:
		return senders.ErrNotOurs
	case look.Verdict != dedupe.Match || seen == nil:
		return &senders.HintFault{Result: look.Result}
	default:
		return w.Store.FollowPayment(ctx, h.MessageID, *seen)
	}
}

// pace waits for the rate, and then makes sure that nothing has forbidden requests since the claim.
func (w *Worker) pace(ctx context.Context) error {
	if err := w.Pace(ctx); err != nil {
		return err
	}
	return w.Store.CheckMayRead(ctx, w.Destination)
}
