package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/money"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// failure words an event that needs attention. outbox.note_event says which do.
type failure struct {
	kind       Kind
	noun, what string
	step       string
}

var failures = map[string]failure{
	"email.failed": {
		KindEmailFailed, "email", "that the provider accepted and then did not send",
		"The provider accepted it, and then failed to send it. Mend the cause, enqueue it again under a new key, and run \"dispatcher acknowledge\".",
	},
	"refund.failed": {
		KindRefundFailed, "refund", "that did not reach the customer",
		"A refund failed, so the customer has not got that money. Pay them another way, and run \"dispatcher acknowledge\".",
	},
}

func (s Status) eventConcerns() (all []Concern) {
	for _, e := range s.Events {
		c := Concern{Destination: e.Destination, Count: e.Count, Key: e.Key, Command: command("show", e.Key)}
		if f, failed := failures[e.Event]; failed {
			c.Kind, c.Message = f.kind, fmt.Sprintf("%s %s.", CountOf(e.Count, f.noun), f.what)
		} else {
			why := cmp.Or(e.Fault, "no dispatcher that has its webhook_secret has got to them")
			c.Kind, c.Message = KindEventsUnread, fmt.Sprintf("%s from the provider not dealt with for over 15 minutes: %s.",
				CountOf(e.Count, "event"), strings.TrimRight(why, ". "))
		}
		if e.Count > 1 || e.Key == "" {
			c.Command = command("acknowledge", "", "--destination", e.Destination, "--dry-run")
			c.Command.Lead = "To list them:"
		}
		all = append(all, c)
	}
	return all
}

// addEvents puts a message's events in its history. A failure decides its next step.
func (o *Operator) addEvents(ctx context.Context, m *Message) error {
	events, err := o.Store.ProviderEvents(ctx, m.Key)
	if err != nil || len(events) == 0 {
		return err
	}
	for _, e := range slices.Backward(events) {
		m.History = append(m.History, outbox.Entry{
			At: e.At, Kind: outbox.KindEvent, Outcome: e.Name, Detail: describeEvent(e.Detail), ProviderID: e.Detail.ID,
		})
		if e.NeedsAttention {
			m.NextStep, m.Commands = failures[e.Name].step, []Command{command("acknowledge", m.Key, "--reason", "WHAT YOU DID")}
		}
	}
	slices.SortStableFunc(m.History, func(a, b outbox.Entry) int { return a.At.Compare(b.At) })
	m.History = m.History[max(len(m.History)-outbox.HistoryLength, 0):]
	return nil
}

func describeEvent(d senders.EventDetail) string {
	about := strings.Join(d.To, ", ")
	if d.Currency != "" {
		about = money.Format(d.Amount, d.Currency)
	}
	return JoinPresent(": ", about, JoinPresent(", ", d.Type, d.Reason), d.Message)
}
