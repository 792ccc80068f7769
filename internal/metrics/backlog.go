package metrics

import (
	"context"
	"regexp"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const (
	scrapeTimeout = 5 * time.Second
	// Producers can name any destination, so only this many unserved ones get
	// their own label.
	mostUnserved = 20
	otherLabel   = "(other)"
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	databaseUp = gauge("dispatcher_database_up", "Whether this scrape could read the outbox.")
	messages   = gauge("dispatcher_messages", "Messages that are pending, processing, unknown or failed.", "destination", "state")
	due        = gauge("dispatcher_due_messages", "Pending messages that are due now.", "destination")
	inFlight   = gauge("dispatcher_in_flight_messages", "Pending messages that a process has leased.", "destination")
	oldestDue  = gauge("dispatcher_oldest_due_seconds", "How long the longest waiting due message has been due.", "destination")
	held       = gauge("dispatcher_held", "1 while a destination is held; for endpoints, how many are.", "destination")
	paused     = gauge("dispatcher_paused", "1 while a destination is paused; for endpoints, how many are.", "destination")
	unserved   = gauge("dispatcher_unserved_messages", "Pending messages for a destination that no process serves.", "destination")
	retrying   = gauge("dispatcher_retrying_messages", "Pending messages that were tried and wait for their next try.", "destination")
	parked     = gauge("dispatcher_parked_messages", "Pending messages that wait behind another with their ordering key.", "destination")
	holdInfo   = gauge("dispatcher_hold_info", "1, with the error code, while a configured destination is held.", "destination", "code")

	blocked     = gauge("dispatcher_blocked_messages", "Pending emails and charges that wait for a fix at the provider.", "destination")
	inDoubt     = gauge("dispatcher_in_doubt_messages", "Pending emails and charges that may have had their effect.", "destination")
	oldestDoubt = gauge("dispatcher_oldest_doubt_seconds", "How long the oldest of those has been in doubt.", "destination")

	snapshotAge     = gauge("dispatcher_oldest_snapshot_transactions", "Transactions begun since the database's oldest snapshot.")
	snapshotSeconds = gauge("dispatcher_oldest_snapshot_seconds", "Age of the oldest transaction with a snapshot, of those this role can see.")
)

// plainCode is the form of a word from a provider's fixed vocabulary.
var plainCode = regexp.MustCompile(`^[a-z0-9_]{1,48}$`)

// Backlog reads the state of the outbox at each scrape. All processes that
// share an outbox report the same values.
type Backlog struct {
	Store *outbox.Store
	// One scrape at a time keeps connections free for delivery.
	turn sync.Mutex
}

// Describe implements prometheus.Collector.
func (b *Backlog) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		databaseUp, messages, due, inFlight, oldestDue, held, paused, unserved, retrying, parked, holdInfo,
		blocked, inDoubt, oldestDoubt, snapshotAge, snapshotSeconds,
	} {
		out <- d
	}
}

type totals struct {
	outbox.Lane
	held, paused, unserved int64
}

type reading struct {
	lanes    []outbox.Lane
	troubles []trouble
	horizon  horizon
}

func (b *Backlog) read(ctx context.Context) (r reading, err error) {
	b.turn.Lock()
	defer b.turn.Unlock()
	if r.lanes, err = b.Store.Lanes(ctx); err != nil {
		return r, err
	}
	if r.troubles, err = readTrouble(ctx, b.Store); err != nil {
		return r, err
	}
	r.horizon, err = readHorizon(ctx, b.Store)
	return r, err
}

// Collect implements prometheus.Collector.
func (b *Backlog) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	r, err := b.read(ctx)

	set := func(d *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	set(databaseUp, one(err == nil))
	if err != nil {
		return
	}
	for name, t := range byLabel(r.lanes) {
		set(messages, t.Pending, name, "pending")
		set(messages, t.Processing, name, "processing")
		set(messages, t.Unknown, name, "unknown")
		set(messages, t.Failed, name, "failed")
		set(due, t.Due, name)
		set(inFlight, t.InFlight, name)
		set(held, t.held, name)
		set(paused, t.paused, name)
		set(unserved, t.unserved, name)
		out <- prometheus.MustNewConstMetric(oldestDue, prometheus.GaugeValue, t.OldestDueSeconds, name)
		set(retrying, t.Retrying, name)
		set(parked, t.Parked, name)
		if t.HoldCode != "" {
			set(holdInfo, 1, name, t.HoldCode)
		}
	}
	for _, t := range r.troubles {
		set(blocked, t.Blocked, t.Destination)
		set(inDoubt, t.InDoubt, t.Destination)
		out <- prometheus.MustNewConstMetric(oldestDoubt, prometheus.GaugeValue, t.OldestDoubtSeconds, t.Destination)
	}
	set(snapshotAge, r.horizon.Transactions)
	out <- prometheus.MustNewConstMetric(snapshotSeconds, prometheus.GaugeValue, r.horizon.Seconds)
}

func byLabel(lanes []outbox.Lane) map[string]*totals {
	all := map[string]*totals{outbox.AllEndpoints: {}}
	named := 0
	for _, l := range lanes {
		label := l.Destination
		switch l.Type {
		case "endpoint":
			label = outbox.AllEndpoints
		case "":
			if named++; named > mostUnserved {
				label = otherLabel
			}
		}
		t := all[label]
		if t == nil {
			t = &totals{}
			all[label] = t
		}
		t.Pending += l.Pending
		t.Processing += l.Processing
		t.Unknown += l.Unknown
		t.Failed += l.Failed
		t.InFlight += l.InFlight
		t.Retrying += l.Retrying
		t.Parked += l.Parked
		if l.HeldSince != nil && l.Type != "endpoint" {
			if t.HoldCode = l.HoldCode; !plainCode.MatchString(l.HoldCode) {
				t.HoldCode = otherLabel
			}
		}
		t.held += one(l.HeldSince != nil)
		t.paused += one(l.PausedAt != nil)
		t.unserved += l.Pending * one(!l.Served)
		// One customer's dead endpoint is not a backlog that an operator can clear.
		if l.Type != "endpoint" || (l.HeldSince == nil && l.DisabledAt == nil && l.PausedAt == nil) {
			t.Due += l.Due
			t.OldestDueSeconds = max(t.OldestDueSeconds, l.OldestDueSeconds)
		}
	}
	return all
}

func one(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
