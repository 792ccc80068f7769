package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// Message is all that is known of one message, and what is safe to do about it.
type Message struct {
	outbox.Detail
	// Obstacle is why its destination takes nothing now, or empty.
	Obstacle Health `json:"obstacle"`
	// NextStep is for people, and Commands are those that it speaks of.
	NextStep string    `json:"next_step"`
	Commands []Command `json:"-"`
}

// Message returns outbox.ErrNoMessage if no message has the key.
func (o *Operator) Message(ctx context.Context, key string) (Message, error) {
	detail, err := o.Store.Detail(ctx, key)
	if err != nil {
		return Message{}, err
	}
	m := Message{Detail: detail}
	if health := healthOf(detail.Stops); health != OK && !m.State.Finished() {
		m.Obstacle = health
	}
	m.NextStep, m.Commands = m.nextStep(), m.nextCommands()
	return m, nil
}

// Can reports whether the message would accept an action now.
func (m Message) Can(action outbox.Action) bool { return slices.Contains(m.Actions, action) }

// MayMoveMoney is also true if the type of the message's destination is not known.
func (m Message) MayMoveMoney() bool { return m.Charge != nil || mayMoveMoney(m.Type) }

func (m Message) errorCode() string { return *cmp.Or(m.ErrorCode, new("")) }

// nextStep takes its type's advice where there is some. The general advice is
// safe for any type.
func (m Message) nextStep() string {
	t, known := typeOf(m.Type)
	switch m.State {
	case dedupe.StateSent:
		return "Nothing: it was sent."
	case dedupe.StateDeclined:
		return "The provider declined it. Read its error before you try again, which takes a new key."
	case dedupe.StateProcessing:
		return cmp.Or(t.Advice.Processing, "Wait. The provider has it and will answer later. Do not send it again.")
	case dedupe.StateUnknown:
		advice := "Check with the provider whether it is there. If it is, resolve it as sent. " + senders.IfNotThere
		if t.Advice.Unknown != nil {
			advice = t.Advice.Unknown(m.Key, m.errorCode())
		}
		return "It may have had its effect, so do not send it another way. " + advice
	case dedupe.StateFailed, dedupe.StateCancelled:
		effect := "It had no effect."
		if t.Defaults.MayRepeat || !known && m.Type != "" {
			effect = "Nothing confirmed that it arrived."
		}
		return cmp.Or(t.Advice.Unsent, effect) + " " + m.unsentStep()
	case dedupe.StatePending:
	}
	if m.DoubtSince != nil {
		return m.pendingStep() + " It may have had its effect already, so do not send it another way."
	}
	return m.pendingStep()
}

func (m Message) unsentStep() string {
	switch {
	case m.Payload == nil:
		return "Its payload is erased, so sending it takes a new key."
	case m.errorCode() == "invalid_payload":
		return "Enqueue a corrected payload under a new key, or correct this one and retry it."
	case m.errorCode() == "expired":
		return "Its send_before has passed, so sending it takes a new key."
	}
	return "Once the cause is gone, it is safe to retry."
}

func (m Message) pendingStep() string {
	switch {
	case m.InFlight:
		return "Wait: it is in flight."
	case m.Obstacle == Paused:
		return "Its destination is paused. Resume that."
	case m.Obstacle == Disabled:
		return "Its endpoint is disabled. Enable that once it works."
	case m.Obstacle == Unserved:
		return "No running dispatcher serves its destination. Start or configure one, or cancel it."
	case m.BlockedBy != nil:
		return fmt.Sprintf("It waits behind %s, which has the same ordering key. See to that one.", *m.BlockedBy)
	case m.Obstacle == Held:
		return "Its destination is held, and resumes by itself once the cause is mended."
	case m.ErrorCode != nil && m.lastAttemptNeedsFix():
		return "The provider refuses it until the cause in its error is mended. Then it goes out by itself; a retry skips the wait."
	case m.ErrorCode != nil:
		return "Wait: it will be tried again. Once the cause is gone, a retry skips the wait."
	}
	return "Wait: it goes out when it is due."
}

func (m Message) lastAttemptNeedsFix() bool {
	for _, e := range slices.Backward(m.History) {
		if e.Kind == outbox.KindAttempt {
			return e.Outcome == dedupe.Blocked.String()
		}
	}
	return false
}

func (m Message) nextCommands() []Command {
	resolve := func(as string) Command { return command("resolve", m.Key, "--as", as, "--reason", ReasonPlaceholder) }
	switch {
	case m.State == dedupe.StateUnknown:
		return []Command{resolve("sent"), resolve("failed")}
	case m.State == dedupe.StateSent || m.InFlight:
	case m.Obstacle == Paused:
		return []Command{command("resume", m.Destination)}
	case m.Obstacle == Disabled:
		return []Command{command("endpoint test", m.Destination), command("endpoint enable", m.Destination)}
	case m.Obstacle == Unserved:
		if m.Can(outbox.Cancel) {
			return []Command{command("cancel", m.Key)}
		}
	case m.BlockedBy != nil:
		return []Command{command("show", *m.BlockedBy)}
	case m.Obstacle == "" && m.Can(outbox.Retry):
		return []Command{command("retry", m.Key)}
	}
	return nil
}
