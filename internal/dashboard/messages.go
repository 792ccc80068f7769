package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

var states = []dedupe.State{
	dedupe.StatePending, dedupe.StateProcessing, dedupe.StateSent, dedupe.StateDeclined,
	dedupe.StateFailed, dedupe.StateUnknown, dedupe.StateCancelled,
}

type messagesPage struct {
	Query, Since string
	Filter       outbox.Filter
	States       []dedupe.State
	Ages         []string
	Rows         []outbox.Summary
	Pager        pager
}

func (d *dashboard) messages(ctx context.Context, form url.Values) (page, error) {
	v := messagesPage{Query: field(form, "q"), Since: field(form, "since"), States: states, Ages: []string{"1h", "24h", "7d", "30d"}}
	var err error
	if v.Filter, err = readFilter(form); err != nil {
		return problem(http.StatusBadRequest, "That filter cannot be read", sentence(err.Error())), nil
	}
	if v.Since != "" && !slices.Contains(v.Ages, v.Since) {
		v.Ages = append(v.Ages, v.Since)
	}
	after, next := form.Get("after"), ""
	if v.Rows, err = d.store.List(ctx, v.Filter, after, pageSize+1); err != nil {
		return page{}, err
	}
	if len(v.Rows) > pageSize {
		v.Rows, next = v.Rows[:pageSize], v.Rows[pageSize-1].Key
	}

	// The very key comes first, ahead of any number that start with it.
	v.Rows = slices.DeleteFunc(v.Rows, func(m outbox.Summary) bool { return m.Key == v.Query })
	if v.Query != "" && after == "" {
		switch exact, err := d.store.Detail(ctx, v.Query); {
		case err == nil:
			v.Rows = slices.Insert(v.Rows, 0, exact.Summary)
		case !errors.Is(err, outbox.ErrNoMessage):
			return page{}, err
		}
	}
	v.Pager = newPager(after, next, "/messages", "q", v.Query, "state", string(v.Filter.State), "destination", v.Filter.Destination, "since", v.Since)
	return page{template: "messages", Title: "Messages", Section: "/messages", Data: v}, nil
}

func readFilter(form url.Values) (outbox.Filter, error) {
	f := outbox.Filter{State: dedupe.State(strings.ToLower(field(form, "state"))), Destination: field(form, "destination")}
	if f.State != "" && !slices.Contains(states, f.State) {
		return f, errors.New("a state is pending, processing, sent, declined, failed, unknown or cancelled")
	}
	if since := field(form, "since"); since != "" {
		age, err := duration.Parse(since)
		if err != nil {
			return f, errors.New("write since as a length of time, such as 1h or 7d")
		}
		f.Since = time.Now().Add(-age)
	}
	switch q := field(form, "q"); {
	case q == "" || strings.ContainsAny(q, "*?"):
		f.Key = q
	case strings.HasPrefix(q, "cus_") && !strings.ContainsAny(q, "/: "):
		f.Customer = q
	default:
		f.Key = q + "*"
	}
	return f, nil
}

type messagePage struct{ outbox.Detail }

// Can reports whether the message would accept an action now.
func (m messagePage) Can(action string) bool { return slices.Contains(m.Actions, action) }

// Cut reports whether the payload is longer than what is shown of it.
func (m messagePage) Cut() bool { return m.Payload != nil && len(*m.Payload) < m.PayloadBytes }

func (d *dashboard) message(ctx context.Context, form url.Values) (page, error) {
	m, err := d.store.Detail(ctx, form.Get("key"))
	return page{template: "message", Title: m.Key, Section: "/messages", Data: messagePage{m}}, err
}
