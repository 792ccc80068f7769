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
	// Total sums the lanes, and has the oldest due of them all.
	Total outbox.Lane
	// FailedCapped means that there may be more than Total.Failed.
	FailedCapped bool
	Concerns     []concern
	MoreConcerns int64
}

func (d *dashboard) overview(ctx context.Context, form url.Values) (page, error) {
	chosen := slices.IndexFunc(spans, func(s span) bool { return s.Name == form.Get("span") })
	v := overviewPage{Span: spans[max(chosen, 0)], Spans: spans}
	points, err := d.store.Activity(ctx, v.Span.length, v.Span.step)
	if err != nil {
		return page{}, err
	}
	lanes, err := d.store.Lanes(ctx)
	if err != nil {
		return page{}, err
	}
	unknown, err := d.store.List(ctx, outbox.Filter{State: dedupe.StateUnknown}, "", unknownShown)
	if err != nil {
		return page{}, err
	}
	summaries, err := d.ledger.Summaries(ctx)
	if err != nil {
		return page{}, err
	}

	v.Throughput, v.Backlog = throughputChart(v.Span, points), backlogChart(v.Span, points)
	for _, p := range points {
		v.Sent += p.Sent
	}
	for _, l := range lanes {
		v.Total.Pending += l.Pending
		v.Total.Due += l.Due
		v.Total.Processing += l.Processing
		v.Total.Unknown += l.Unknown
		v.Total.Failed += l.Failed
		v.Total.OldestDueSeconds = max(v.Total.OldestDueSeconds, l.OldestDueSeconds)
	}
	v.FailedCapped = v.Total.Failed >= outbox.FailedCountLimit
	v.Concerns = slices.Concat(unknownConcerns(unknown, v.Total.Unknown), failedConcerns(v.Total.Failed),
		endpointConcerns(lanes), jobConcerns(summaries), laneConcerns(lanes))
	slices.SortStableFunc(v.Concerns, func(a, b concern) int { return a.rank() - b.rank() })
	if len(v.Concerns) > concernsShown {
		v.Concerns, v.MoreConcerns = v.Concerns[:concernsShown], int64(len(v.Concerns)-concernsShown)
	}
	return page{template: "overview", Title: "Overview", Section: "/", Live: form.Has("live"), Data: v}, nil
}
