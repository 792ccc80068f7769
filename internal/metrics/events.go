package metrics

import "github.com/prometheus/client_golang/prometheus"

// NewEventCounter registers the count of providers' posts, with each series at zero, and returns what adds to it.
func NewEventCounter(registry prometheus.Registerer, destinations, results []string) func(destination, result string) {
	posts := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "dispatcher_provider_events_total", Help: "Requests to /hooks for a destination that takes events, by result.",
	}, []string{"destination", "result"})
	registry.MustRegister(posts)
	for _, destination := range destinations {
		for _, result := range results {
			posts.WithLabelValues(destination, result)
		}
	}
	return func(destination, result string) { posts.WithLabelValues(destination, result).Inc() }
}
