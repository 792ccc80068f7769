package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// adviseOnPayment adds a message's family, and replaces its next step where a follow-up, or its being one, changes that.
func (o *Operator) adviseOnPayment(ctx context.Context, m *Message) error {
	if !m.MayMoveMoney() {
		return nil
	}
	family, err := o.Store.Family(ctx, m.Key)
	if m.Family = family; err != nil || m.errorCode() == "copied" {
		return err
	}
	if i := slices.IndexFunc(family, func(r outbox.Relative) bool { return r.Key == m.Key }); i > 0 {
		adviseOnFollowUp(m, family[i].Kind, family[0].Key)
		return nil
	}
	if m.State != dedupe.StateDeclined {
		return nil
	}
	next, err := o.Store.NextTry(ctx, m.Key)
	for _, r := range family {
		voided := r.Kind == senders.KindVoid && r.State != dedupe.StateCancelled
		if voided {
			next = nil
		}
		if voided || (r.Kind == senders.KindRetry && !r.State.Finished()) {
			m.NextStep, m.Commands = fmt.Sprintf("It is not paid. See its %s, %s.", r.Kind, r.Key), []Command{command("show", r.Key)}
		}
	}
	if next != nil {
		m.NextStep = "Nothing: it is not paid, and retry_declined tries it again at " + next.UTC().Format(time.RFC3339) + ". To stop that, enqueue a void_of it."
	}
	return err
}

func adviseOnFollowUp(m *Message, kind senders.FollowUpKind, chargeKey string) {
	showCharge := command("show", chargeKey)
	switch code := m.errorCode(); {
	case m.State == dedupe.StateUnknown:
		m.NextStep = "It may have had its effect, so do not send it another way. The charge's other follow-ups wait until it is resolved. " +
			map[senders.FollowUpKind]string{
				senders.KindRetry:  "Open the charge's payment at the provider. If it is paid, resolve this retry as sent. ",
				senders.KindVoid:   "Open the charge's payment at the provider. If it is cancelled, resolve this void as sent. ",
				senders.KindRefund: "Open the charge's refunds at the provider. If one has the billing_key " + dedupe.WireKey(m.Key) + ", resolve this one as sent. ",
			}[kind] + senders.IfNotThere
		m.Commands = append(m.Commands, showCharge)
	case m.State == dedupe.StateProcessing:
		m.NextStep = fmt.Sprintf("Wait. The provider has this %s, and will answer later. Do not send it again.", kind)
	case m.State == dedupe.StatePending && code == senders.CodeWaiting && m.Obstacle == "":
		m.NextStep, m.Commands = "Wait: it goes by itself once the message that its error names has ended.", []Command{showCharge}
	case code == "already_paid", code == "nothing_to_retry", code == "do_not_retry", code == "nothing_to_refund":
		if m.State != dedupe.StateDeclined {
			m.NextStep, m.Commands = fmt.Sprintf("It had no effect: the charge left this %s nothing to do, as its error says.", kind), []Command{showCharge}
		}
	}
}
