package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

var (
	feedOutcomes = gauge("dispatcher_feed_outcomes", "Outcomes that a consumer has yet to take.", "consumer")
	feedOldest   = gauge("dispatcher_feed_oldest_seconds", "How long the oldest of them has waited.", "consumer")

	feedMetrics = []*prometheus.Desc{feedOutcomes, feedOldest}
)

func (out scrape) feeds(all []outbox.Feed) {
	for _, f := range all {
		out.count(feedOutcomes, f.Waiting, labelOf(f.Consumer))
		out.set(feedOldest, f.OldestSeconds, labelOf(f.Consumer))
	}
}
