package dashboard

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func laneHealth(l outbox.Lane) string {
	switch {
	case l.PausedAt != nil:
		return "paused"
	case l.DisabledAt != nil:
		return "disabled"
	case !l.Served:
		return "unserved"
	case l.HeldSince != nil:
		return "held"
	}
	return "ok"
}

// lanePage is the wanted lanes that follow a name, and the name that the next page follows.
func (d *dashboard) lanePage(ctx context.Context, after string, wanted func(outbox.Lane) bool) (lanes []outbox.Lane, next string, err error) {
	lanes, err = d.store.Lanes(ctx)
	lanes = slices.DeleteFunc(lanes, func(l outbox.Lane) bool { return !wanted(l) || l.Destination <= after })
	slices.SortFunc(lanes, func(a, b outbox.Lane) int { return strings.Compare(a.Destination, b.Destination) })
	if len(lanes) > pageSize {
		return lanes[:pageSize], lanes[pageSize-1].Destination, err
	}
	return lanes, "", err
}

type destinationsPage struct {
	Rows  []destinationRow
	Pager pager
}

type destinationRow struct {
	outbox.Lane
	PerMinute int64
	// DrainSeconds is how long what is due takes at that rate, or zero.
	DrainSeconds float64
}

func (d *dashboard) destinations(ctx context.Context, form url.Values) (page, error) {
	lanes, next, err := d.lanePage(ctx, form.Get("after"), func(l outbox.Lane) bool { return l.Type != "endpoint" })
	if err != nil {
		return page{}, err
	}
	rates, err := d.store.Rates(ctx)
	v := destinationsPage{Pager: newPager(form.Get("after"), next, "/destinations")}
	for _, l := range lanes {
		rate := rates[l.Destination]
		row := destinationRow{Lane: l, PerMinute: int64(rate*60 + 0.5)}
		if rate > 0 && laneHealth(l) == "ok" {
			row.DrainSeconds = float64(l.Due) / rate
		}
		v.Rows = append(v.Rows, row)
	}
	return page{template: "destinations", Title: "Destinations", Section: "/destinations", Data: v}, err
}

type endpointsPage struct {
	outbox.EndpointPage
	Query, Show string
	CountLimit  int64
	Pager       pager
}

func (d *dashboard) endpoints(ctx context.Context, form url.Values) (_ page, err error) {
	v := endpointsPage{Query: field(form, "q"), CountLimit: outbox.PendingCountLimit}
	after := form.Get("after")
	switch {
	case outbox.IsEndpoint(v.Query):
		v.Endpoints, err = d.endpointsByID(ctx, []outbox.Lane{{Destination: v.Query}})
	case v.Query == "" && form.Get("show") == "troubled":
		v.Show = "troubled"
		var lanes []outbox.Lane
		if lanes, v.Next, err = d.lanePage(ctx, after, troubled); err == nil {
			v.Endpoints, err = d.endpointsByID(ctx, lanes)
		}
	default:
		v.EndpointPage, err = d.store.Endpoints(ctx, outbox.EndpointFilter{Tenant: v.Query, After: after, Limit: pageSize})
	}
	v.Pager = newPager(after, v.Next, "/endpoints", "q", v.Query, "show", v.Show)
	return page{template: "endpoints", Title: "Endpoints", Section: "/endpoints", Data: v}, err
}

// endpointsByID describes the lanes' endpoints, without those that do not exist.
func (d *dashboard) endpointsByID(ctx context.Context, lanes []outbox.Lane) (all []outbox.Endpoint, _ error) {
	for _, l := range lanes {
		switch e, err := d.store.Endpoint(ctx, l.Destination); {
		case err == nil:
			all = append(all, e)
		case !errors.Is(err, outbox.ErrNoEndpoint):
			return nil, err
		}
	}
	return all, nil
}
