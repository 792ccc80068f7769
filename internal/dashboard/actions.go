package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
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
	Action, Consequence, Button, Back string
	// Message is nil when the action is on a destination.
	Message *outbox.Detail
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

// mayCharge includes a destination that was never served, whose type nobody knows.
func mayCharge(destinationType string) bool {
	return destinationType == "stripe" || destinationType == ""
}

// change applies an action to a message, once it is confirmed if it has to be.
func (d *dashboard) change(ctx context.Context, form url.Values, question string, c confirmation, apply func() (outbox.Effect, error)) (page, error) {
	m, err := d.store.Detail(ctx, form.Get("key"))
	if err != nil {
		return page{}, err
	}
	// A confirmation is for the message as it was shown, so a form that is sent
	// again after another attempt is asked about again.
	seen := fmt.Sprint(m.State, "-", m.Attempts)
	if (mayCharge(m.Type) || m.Charge != nil) && form.Get("confirm") != seen {
		if !slices.Contains(m.Actions, c.Action) {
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
	return page{redirect: link("/message", "key", m.Key, "done", c.Action)}, nil
}

// refuseUnconfirmed gets the reason from a dry run. The real action could
// succeed, if the message has changed since it was read.
func (d *dashboard) refuseUnconfirmed(ctx context.Context, form url.Values, action string) (page, error) {
	effects, err := d.store.Act(ctx, outbox.Action(action), []string{form.Get("key")}, true)
	if err != nil {
		return page{}, err
	}
	if effects[0].Changed {
		return d.refuse(ctx, form, http.StatusConflict, "the message changed meanwhile; look at it again")
	}
	return d.refuse(ctx, form, http.StatusConflict, effects[0].Refusal)
}

func (d *dashboard) refuse(ctx context.Context, form url.Values, status int, why string) (page, error) {
	p, err := d.message(ctx, form)
	p.status, p.Refusal = status, "Nothing was changed: "+why+"."
	return p, err
}

func (d *dashboard) act(action outbox.Action) handler {
	question, c := "Retry this charge?", confirmation{Button: "Charge the customer", Consequence: "It goes to Stripe, and the customer may be charged at once."}
	if action == outbox.Cancel {
		question, c = "Cancel this charge?", confirmation{Button: "Cancel the charge", Consequence: "The customer is not charged, unless someone retries it."}
	}
	c.Action = string(action)
	return func(ctx context.Context, form url.Values) (page, error) {
		return d.change(ctx, form, question, c, func() (outbox.Effect, error) {
			effects, err := d.store.Act(ctx, action, []string{form.Get("key")}, false)
			if err != nil {
				return outbox.Effect{}, err
			}
			return effects[0], nil
		})
	}
}

func (d *dashboard) resolve(ctx context.Context, form url.Values) (page, error) {
	r := outbox.Resolution{
		Key: form.Get("key"), As: dedupe.State(form.Get("as")), Reason: field(form, "reason"),
		ProviderID: field(form, "provider_id"), Actor: "dashboard",
	}
	c := confirmation{Action: "resolve", Button: "Resolve as " + string(r.As)}
	question := "Record this charge as paid?"
	switch {
	case r.As != dedupe.StateSent && r.As != dedupe.StateFailed:
		return d.refuse(ctx, form, http.StatusBadRequest, "choose whether it was sent or failed")
	case r.Reason == "":
		return d.refuse(ctx, form, http.StatusBadRequest, "say how you know")
	case r.As == dedupe.StateSent:
		c.Consequence = "It is never sent again. If you are wrong, the customer is never charged."
	case r.ProviderID != "":
		return d.refuse(ctx, form, http.StatusBadRequest, "a provider's id goes only with a message that was sent")
	default:
		question, c.Consequence = "Record this charge as not made?", "It can then be retried. If you are wrong, that charges the customer twice."
	}
	return d.change(ctx, form, question, c, func() (outbox.Effect, error) { return d.store.Resolve(ctx, r) })
}

// pause needs no confirmation: it moves no money, and is wanted in a hurry.
func (d *dashboard) pause(ctx context.Context, form url.Values) (page, error) {
	return d.setPaused(ctx, form.Get("destination"), "pause", d.store.Pause)
}

func (d *dashboard) resume(ctx context.Context, form url.Values) (page, error) {
	name := form.Get("destination")
	if !outbox.IsEndpoint(name) && form.Get("confirm") != "yes" {
		lanes, err := d.store.Lanes(ctx)
		if err != nil {
			return page{}, err
		}
		for _, l := range lanes {
			if l.Destination == name && mayCharge(l.Type) {
				c := confirmation{
					Action: "resume", Button: "Resume charging", Back: "/destinations",
					Consequence: "Customers are charged as soon as their messages are due. It has " + plural(l.Pending, "message") + " waiting.",
				}
				return c.ask("Resume "+name+"?", "/destinations", "yes", form), nil
			}
		}
	}
	return d.setPaused(ctx, name, "resume", d.store.Resume)
}

func (d *dashboard) setPaused(ctx context.Context, name, action string, set func(context.Context, string) (bool, error)) (page, error) {
	missing := problem(http.StatusNotFound, "No such destination", "No destination or endpoint has this name, so nothing was changed.")
	if outbox.IsEndpoint(name) {
		_, err := d.store.Endpoint(ctx, name)
		if errors.Is(err, outbox.ErrNoEndpoint) {
			return missing, nil
		} else if err != nil {
			return page{}, err
		}
	}
	known, err := set(ctx, name)
	switch {
	case err != nil || !known:
		return missing, err
	case outbox.IsEndpoint(name):
		return page{redirect: link("/endpoints", "q", name, "done", action)}, nil
	}
	return page{redirect: link("/destinations", "done", action)}, nil
}
