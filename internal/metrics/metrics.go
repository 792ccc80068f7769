// Package metrics exposes what the dispatcher does, and the state of the outbox,
// to Prometheus. Every label has a bounded set of values.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Activity counts what this process does. It is the engine's observer.
type Activity struct {
	attempts, looks, settled *prometheus.CounterVec
	requests, latency        *prometheus.HistogramVec
}

// NewActivity registers the collectors, with each destination's series at zero.
func NewActivity(registry prometheus.Registerer, destinations []string) *Activity {
	counter := func(name, help, label string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"destination", label})
	}
	histogram := func(name, help string, buckets ...float64) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"destination"})
	}
	a := &Activity{
		attempts: counter("dispatcher_attempts_total", "Requests that tried to deliver a message, by outcome.", "outcome"),
		looks:    counter("dispatcher_looks_total", "Looks that the reconciler took at a provider, by verdict.", "verdict"),
		settled:  counter("dispatcher_state_changes_total", "Messages that this process moved into a state.", "state"),
		requests: histogram("dispatcher_request_duration_seconds", "How long a delivery request took.",
			.01, .05, .1, .25, .5, 1, 2.5, 5, 15, 30, 90),
		latency: histogram("dispatcher_delivery_latency_seconds", "From when a message first became due until it was recorded as sent.",
			.05, .1, .25, 1, 5, 30, 120, 600, 3600, 21600, 86400),
	}
	registry.MustRegister(a.attempts, a.looks, a.settled, a.requests, a.latency)
	for _, name := range append([]string{outbox.AllEndpoints}, destinations...) {
		for _, outcome := range dedupe.Outcomes() {
			a.attempts.WithLabelValues(name, outcome.String())
		}
		for _, verdict := range dedupe.Verdicts() {
			a.looks.WithLabelValues(name, verdict.String())
		}
		for _, state := range dedupe.States()[1:] {
			a.settled.WithLabelValues(name, string(state))
		}
		a.requests.WithLabelValues(name)
		a.latency.WithLabelValues(name)
	}
	return a
}

// Attempted counts a request.
func (a *Activity) Attempted(destination string, outcome dedupe.Outcome, took time.Duration) {
	a.attempts.WithLabelValues(destination, outcome.String()).Inc()
	a.requests.WithLabelValues(destination).Observe(took.Seconds())
}

// Looked counts a look.
func (a *Activity) Looked(destination string, verdict dedupe.Verdict) {
	a.looks.WithLabelValues(destination, verdict.String()).Inc()
}

// Settled counts a change of state.
func (a *Activity) Settled(destination string, state dedupe.State, age time.Duration) {
	a.settled.WithLabelValues(destination, string(state)).Inc()
	if state == dedupe.StateSent {
		a.latency.WithLabelValues(destination).Observe(max(age, 0).Seconds())
	}
}
