package metrics

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

// The label is not "job", which Prometheus keeps for the scrape's own.
const jobLabel = "job_name"

var (
	jobsUp         = gauge("dispatcher_jobs_up", "Whether this scrape could read the job ledger.")
	jobLastSuccess = gauge("dispatcher_job_last_success_timestamp_seconds", "When a period was last finished; 0 if none was.", jobLabel)
	jobLag         = gauge("dispatcher_job_lag_seconds", "Time since the first period after the newest done one was due; 0 when up to date.", jobLabel)
	jobDuration    = gauge("dispatcher_job_duration_seconds", "How long the last successful attempt took.", jobLabel)
	jobProblems    = gauge("dispatcher_job_problem_periods", "Recent periods that are missed, failed, stuck or short.", jobLabel, "kind")
	jobDuplicates  = prometheus.NewDesc("dispatcher_job_duplicate_claims_total", "Claims refused because the period was not open.", []string{jobLabel}, nil)
)

// Jobs reads the job ledger at each scrape. All processes that share an outbox
// report the same values.
type Jobs struct {
	Ledger jobs.Ledger
	// One scrape at a time keeps connections free for delivery.
	turn sync.Mutex
}

// Describe implements prometheus.Collector.
func (j *Jobs) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{jobsUp, jobLastSuccess, jobLag, jobDuration, jobProblems, jobDuplicates} {
		out <- d
	}
}

// Collect implements prometheus.Collector.
func (j *Jobs) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	j.turn.Lock()
	all, err := j.Ledger.Summaries(ctx)
	j.turn.Unlock()

	set := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	set(jobsUp, float64(one(err == nil)))
	for _, s := range all {
		if s.Retired {
			continue
		}
		set(jobLastSuccess, float64(max(0, s.LastSuccessAt.Unix())), s.Name)
		set(jobDuration, s.DurationSeconds, s.Name)
		if s.Watched {
			set(jobLag, s.LagSeconds, s.Name)
		}
		for kind, n := range s.Problems {
			set(jobProblems, float64(n), s.Name, string(kind))
		}
		out <- prometheus.MustNewConstMetric(jobDuplicates, prometheus.CounterValue, float64(s.DuplicateClaims), s.Name)
	}
}
