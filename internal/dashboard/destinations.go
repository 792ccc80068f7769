package dashboard

import (
	"context"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// destinationsAfter returns a page of the wanted destinations in order of name,
// and the name that the next page starts after.
func (d *dashboard) destinationsAfter(
	ctx context.Context, after string, wanted func(ops.DestinationStatus) bool,
) (all []ops.DestinationStatus, next string, err error) {
	all, err = d.operator.Destinations(ctx)
	all = slices.DeleteFunc(all, func(s ops.DestinationStatus) bool { return s.Destination <= after || !wanted(s) })
	slices.SortFunc(all, func(a, b ops.DestinationStatus) int { return strings.Compare(a.Destination, b.Destination) })
	if len(all) > pageSize {
		return all[:pageSize], all[pageSize-1].Destination, err
	}
	return all, "", err
}

type destinationsPage struct {
	Rows  []destinationRow
	Pager pager
}

type destinationRow struct {
	ops.DestinationStatus
	Version   outbox.LaneVersion
	PerMinute int64
	// DrainsIn is in seconds, at the measured rate. It is 0 if there is none.
	DrainsIn float64
}

func (d *dashboard) destinations(ctx context.Context, form url.Values) (page, error) {
	// The versions are read first, so that none is newer than what the page shows.
	versions, err := d.operator.Store.LaneVersions(ctx)
	if err != nil {
		return page{}, err
	}
	all, next, err := d.destinationsAfter(ctx, form.Get("after"), func(s ops.DestinationStatus) bool { return !s.IsEndpoint() })
	v := destinationsPage{Pager: newPager(form.Get("after"), next, "/destinations")}
	for _, s := range all {
		row := destinationRow{DestinationStatus: s, Version: versions[s.Destination], PerMinute: int64(math.Round(s.Rate * 60))}
		if s.RateMeasured {
			row.DrainsIn = *s.DrainSeconds
		}
		v.Rows = append(v.Rows, row)
	}
	return page{template: "destinations", Title: "Destinations", Section: "/destinations", Data: v}, err
}
