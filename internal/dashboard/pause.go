package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// pause needs no confirmation: it moves no money, and is wanted in a hurry.
func (d *dashboard) pause(ctx context.Context, form url.Values) (page, error) {
	name := form.Get("destination")
	return afterPausing(name, "pause", d.operator.Pause(ctx, name))
}

func (d *dashboard) resume(ctx context.Context, form url.Values) (page, error) {
	name := form.Get("destination")
	if !outbox.IsEndpoint(name) && form.Get("confirm") != "yes" {
		all, err := d.operator.Destinations(ctx)
		if err != nil {
			return page{}, err
		}
		for _, s := range all {
			if s.Destination == name && s.MayMoveMoney() {
				c := confirmation{
					Action: "resume", Button: "Resume charging", Back: "/destinations",
					Consequence: "Customers are charged as soon as their messages are due. It has " + plural(s.Pending, "message") + " waiting.",
				}
				return c.ask("Resume "+name+"?", "/destinations", "yes", form), nil
			}
		}
	}
	return afterPausing(name, "resume", d.operator.Resume(ctx, name))
}

// afterPausing is the answer to a pause or a resume.
func afterPausing(name, notice string, err error) (page, error) {
	switch {
	case errors.Is(err, ops.ErrNoDestination), errors.Is(err, outbox.ErrNoEndpoint):
		return problem(http.StatusNotFound, "No such destination", "No destination or endpoint has this name, so nothing was changed."), nil
	case err != nil:
		return page{}, err
	case outbox.IsEndpoint(name):
		return page{redirect: link("/endpoints", "q", name, "done", notice)}, nil
	}
	return page{redirect: link("/destinations", "done", notice)}, nil
}
