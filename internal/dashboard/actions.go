package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// notices are chosen by name, so that a link cannot put its own words on a page.
var notices = map[string]string{
	"retry":   "Queued to be tried now.",
	"cancel":  "Cancelled.",
	"resolve": "Resolved. Your reason is in the timeline.",
	"pause":   "Paused in every process. Requests in flight will finish.",
	"resume":  "Resumed.",
}

// confirmation asks before an action that bears on money.
type confirmation struct {
	Action                    outbox.Action
	Consequence, Button, Back string
	// Message is nil when the action is on a destination.
	Message *ops.Message
	// Fields are posted again, with the confirmation among them.
	Fields map[string]string
}

func (c confirmation) ask(question, section, answer string, form url.Values) page {
	c.Fields = map[string]string{"confirm": answer}
	for _, name := range []string{"key", "as", "reason", "provider_id", "destination"} {
		if value := form.Get(name); value != "" {
			c.Fields[name] = value
		}
	}
	return page{template: "confirm", status: http.StatusPreconditionRequired, Title: question, Section: section, Data: c}
}

// applyConfirmed applies an action to a message, once it is confirmed if it has to be.
func (d *dashboard) applyConfirmed(ctx context.Context, form url.Values, question string, c confirmation, apply func() (outbox.Effect, error)) (page, error) {
	m, err := d.operator.Message(ctx, form.Get("key"))
	if err != nil {
		return page{}, err
	}
	// A confirmation holds the state and the attempts that were shown. So a browser
	// that posts the form again after another attempt must confirm again.
	seen := fmt.Sprint(m.State, "-", m.Attempts)
	if m.MayMoveMoney() && form.Get("confirm") != seen {
		if !m.Can(c.Action) {
			return d.refuseUnconfirmed(ctx, form, c.Action)
		}
		c.Message, c.Back = &m, link("/message", "key", m.Key)
		return c.ask(question, "/messages", seen, form), nil
	}
	effect, err := apply()
	if err != nil {
		return page{}, err
	}
	if !effect.Changed {
		return d.refuse(ctx, form, http.StatusConflict, effect.Refusal)
	}
	return page{redirect: link("/message", "key", m.Key, "done", string(c.Action))}, nil
}

// refuseUnconfirmed says why a message does not accept an action. It asks with a dry
// run: the message may have changed since it was read, and nobody has confirmed.
func (d *dashboard) refuseUnconfirmed(ctx context.Context, form url.Values, action outbox.Action) (page, error) {
	effect, err := d.operator.Apply(ctx, action, form.Get("key"), true)
	if err != nil {
		return page{}, err
	}
	if effect.Changed {
		return d.refuse(ctx, form, http.StatusConflict, "the message changed meanwhile; look at it again")
	}
	return d.refuse(ctx, form, http.StatusConflict, effect.Refusal)
}

func (d *dashboard) refuse(ctx context.Context, form url.Values, status int, why string) (page, error) {
	p, err := d.message(ctx, form)
	p.status, p.Refusal = status, "Nothing was changed: "+why+"."
	return p, err
}

func (d *dashboard) act(action outbox.Action) handler {
	question, c := "Retry this charge?", confirmation{Button: "Charge the customer", Consequence: "It goes to the provider, and the customer may be charged at once."}
	if action == outbox.Cancel {
		question, c = "Cancel this charge?", confirmation{Button: "Cancel the charge", Consequence: "The customer is not charged, unless someone retries it."}
	}
	c.Action = action
	return func(ctx context.Context, form url.Values) (page, error) {
		return d.applyConfirmed(ctx, form, question, c, func() (outbox.Effect, error) {
			return d.operator.Apply(ctx, action, form.Get("key"), false)
		})
	}
}

func (d *dashboard) resolve(ctx context.Context, form url.Values) (page, error) {
	r := outbox.Resolution{
		Key: form.Get("key"), As: dedupe.State(form.Get("as")), Reason: field(form, "reason"),
		ProviderID: field(form, "provider_id"), Actor: "dashboard",
	}
	if err := ops.CheckResolution(r); err != nil {
		return d.refuse(ctx, form, http.StatusBadRequest, err.Error())
	}
	question, c := "Record this charge as paid?", confirmation{
		Action: outbox.Resolve, Button: "Resolve as " + string(r.As),
		Consequence: "It is never sent again. If you are wrong, the customer is never charged.",
	}
	if r.As == dedupe.StateFailed {
		question, c.Consequence = "Record this charge as not made?", "It can then be retried. If you are wrong, that charges the customer twice."
	}
	return d.applyConfirmed(ctx, form, question, c, func() (outbox.Effect, error) { return d.operator.Resolve(ctx, r) })
}
