package dashboard

import (
	"context"
	"net/url"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type overviewPage struct {
	Span                span
	Spans               []span
	Throughput, Backlog chart
	Sent                int64
	// Total sums all destinations.
	Total outbox.Backlog
	// FailedCapped means that there may be more than Total.Failed.
	FailedCapped bool
	Concerns     []concernRow
	MoreConcerns int64
}

func (d *dashboard) overview(ctx context.Context, form url.Values) (page, error) {
	chosen := slices.IndexFunc(spans, func(s span) bool { return s.Name == form.Get("span") })
	v := overviewPage{Span: spans[max(chosen, 0)], Spans: spans}
	points, err := d.operator.Store.Activity(ctx, v.Span.length, v.Span.step)
	if err != nil {
		return page{}, err
	}
	status, err := d.operator.Status(ctx)
	if err != nil {
		return page{}, err
	}
	unknown, err := d.operator.Store.List(ctx, outbox.Filter{State: dedupe.StateUnknown}, "", unknownShown)
	if err != nil {
		return page{}, err
	}

	v.Throughput, v.Backlog = throughputChart(v.Span, points), backlogChart(v.Span, points)
	for _, p := range points {
		v.Sent += p.Sent
	}
	for _, destination := range status.Destinations {
		v.Total.Add(destination.Backlog)
	}
	v.FailedCapped = v.Total.Failed >= outbox.FailedCountLimit
	v.Concerns = concernRows(status.Attention(), unknown)
	if len(v.Concerns) > concernsShown {
		v.Concerns, v.MoreConcerns = v.Concerns[:concernsShown], int64(len(v.Concerns)-concernsShown)
	}
	return page{template: "overview", Title: "Overview", Section: "/", Live: form.Has("live"), Data: v}, nil
}
