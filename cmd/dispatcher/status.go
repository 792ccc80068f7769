package main

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type statusReport struct {
	Destinations []laneReport   `json:"destinations"`
	Attention    []concern      `json:"attention"`
	Jobs         []jobs.Summary `json:"jobs"`
}

type laneReport struct {
	outbox.Lane
	// Status is ok, paused, disabled, unserved, held or stalled.
	Status string `json:"status"`
	// DrainSeconds is how long the backlog takes if nothing is added, or nil if
	// it is not draining or there is no rate to go by.
	DrainSeconds *float64 `json:"drain_seconds"`
	// RateMeasured is false where DrainSeconds rests on the configured rate.
	RateMeasured bool `json:"rate_measured"`
}

func (c *cli) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show backlogs, what is stuck and why, and how the jobs are doing",
		Long: `Status shows each destination's backlog, then what needs attention and the command to run.
The time to drain assumes that nothing is added. It goes by the last minute's rate or,
where it says "at best", by the configured one.`,
		Example: `  dispatcher status
  dispatcher status --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return c.withStore(cmd.Context(), config.NeedDatabase, c.status)
		},
	}
	c.jsonFlag(cmd)
	return cmd
}

func (c *cli) status(ctx context.Context, cfg *config.Config, store *outbox.Store) error {
	lanes, err := store.Lanes(ctx)
	if err != nil {
		return err
	}
	rates, err := store.Rates(ctx)
	if err != nil {
		return err
	}
	limits := map[string]float64{}
	for _, d := range cfg.Destinations {
		limits[d.Name] = d.Settings.Rate
	}
	report := statusReport{Destinations: make([]laneReport, len(lanes))}
	for i, l := range lanes {
		report.Destinations[i] = assessLane(l, rates[l.Destination], limits[l.Destination])
	}
	endpoints := sumEndpoints(report.Destinations, rates[outbox.AllEndpoints], cfg.Endpoints.Settings.Rate)
	if report.Attention, err = c.concerns(ctx, store, report.Destinations, endpoints); err != nil {
		return err
	}
	if report.Jobs, err = (jobs.Ledger{Store: store}).Summaries(ctx); err != nil {
		return err
	}
	report.Jobs = slices.DeleteFunc(report.Jobs, func(s jobs.Summary) bool { return s.Retired })
	if c.json {
		return printJSON(c.out, report)
	}
	if err := c.printLanes(report.Destinations, endpoints); err != nil {
		return err
	}
	c.printConcerns(report.Attention)
	if len(report.Jobs) == 0 {
		return nil
	}
	say(c.out, "\n")
	return printJobs(c.out, report.Jobs)
}

// assessLane judges a destination by its measured and its configured rate, either of which may be 0.
func assessLane(l outbox.Lane, measured, limit float64) laneReport {
	r := laneReport{Lane: l, Status: "ok"}
	patience := 60.0
	if limit > 0 {
		patience += 1 / limit
	}
	backlog := float64(l.Due + l.InFlight + l.Parked)
	switch {
	case l.PausedAt != nil:
		r.Status = "paused"
	case l.DisabledAt != nil:
		r.Status = "disabled"
	case !l.Served:
		r.Status = "unserved"
	case l.HeldSince != nil:
		r.Status = "held"
	case backlog == 0:
		r.DrainSeconds = new(0.0)
	case l.Due+l.InFlight == 0:
		// All that is left waits behind ordering keys.
	case measured > 0:
		r.DrainSeconds, r.RateMeasured = new(math.Ceil(backlog/measured)), true
	case l.InFlight == 0 && l.OldestDueSeconds > patience && !outbox.IsEndpoint(l.Destination):
		r.Status = "stalled"
	case limit > 0:
		r.DrainSeconds = new(math.Ceil(backlog / limit))
	}
	return r
}

// sumEndpoints describes customers' endpoints as one destination, since their
// rate is measured together. It is nil if none has anything to report.
func sumEndpoints(lanes []laneReport, measured, limit float64) *laneReport {
	var all, open outbox.Lane
	var n, opened float64
	for _, l := range lanes {
		if l.Type != "endpoint" {
			continue
		}
		n++
		addLane(&all, l.Lane)
		if l.Status == "ok" {
			opened++
			addLane(&open, l.Lane)
		}
	}
	if n == 0 {
		return nil
	}
	open.Served = true
	sum := assessLane(open, measured, limit*opened)
	if sum.Lane = all; open.Due+open.InFlight == 0 && all.Due+all.Parked > 0 {
		sum.DrainSeconds = nil
	}
	sum.Destination = fmt.Sprintf("%s (%.0f)", outbox.AllEndpoints, n)
	return &sum
}

func addLane(sum *outbox.Lane, l outbox.Lane) {
	sum.Pending += l.Pending
	sum.Due += l.Due
	sum.InFlight += l.InFlight
	sum.Parked += l.Parked
	sum.Retrying += l.Retrying
	sum.Failed += l.Failed
	sum.OldestDueSeconds = max(sum.OldestDueSeconds, l.OldestDueSeconds)
}

func (c *cli) printLanes(lanes []laneReport, endpoints *laneReport) error {
	t := newTable(c.out, "DESTINATION", "PENDING", "DUE", "IN FLIGHT", "OLDEST DUE", "UNKNOWN", "FAILED", "STATUS")
	row := func(l laneReport, status string) {
		t.row(shorten(l.Destination, 18), count(l.Pending), count(l.Due), count(l.InFlight), age(l.OldestDueSeconds),
			count(l.Unknown), count(l.Failed), status)
	}
	for _, l := range lanes {
		if l.Type != "endpoint" {
			row(l, laneStatus(l))
		}
	}
	if endpoints != nil {
		status := laneStatus(*endpoints)
		if troubled := len(troubledEndpoints(lanes)); troubled > 0 && endpoints.Status == "ok" && orZero(endpoints.DrainSeconds) == 0 {
			status = count(troubled) + " in trouble"
		}
		row(*endpoints, status)
	}
	return t.flush()
}

func orZero(seconds *float64) float64 {
	if seconds == nil {
		return 0
	}
	return *seconds
}

func laneStatus(l laneReport) string {
	// Far enough to say all that matters, and within what a Duration holds.
	seconds := min(orZero(l.DrainSeconds), 999*86400)
	switch {
	case l.Status == "unserved":
		return "nobody serves it"
	case l.Status == "stalled":
		return "not draining"
	case l.Status != "ok" && l.Pending > 0:
		return l.Status + ", not draining"
	case l.Status != "ok":
		return l.Status
	case seconds > 0 && l.RateMeasured:
		return "drains in " + age(seconds)
	case seconds > 0:
		return age(seconds) + " at best"
	case l.Due+l.InFlight > 0:
		return "ok, no rate yet"
	case l.Parked > 0:
		return "blocked, not draining"
	case l.Retrying > 0:
		return count(l.Retrying) + " to be retried"
	case l.Processing > 0:
		return "ok, " + count(l.Processing) + " processing"
	}
	return "ok"
}
