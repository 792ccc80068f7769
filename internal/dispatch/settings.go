package dispatch

import "time"

// Settings says how one destination is served. Every field is filled in: the
// configuration loader applies the defaults.
type Settings struct {
	// Timeout bounds one request, whole.
	Timeout time.Duration
	// Concurrency is the most requests in flight per process.
	Concurrency int
	// Rate is requests per second across all processes; 0 is no limit.
	Rate  float64
	Retry Retry
	// KeyWindow and Settle apply to emails and charges.
	KeyWindow, Settle time.Duration
	// HoldOnNoMatch and LookFirst apply to charges.
	HoldOnNoMatch bool
	LookFirst     time.Duration
}

// Retry is an exponential backoff with jitter.
type Retry struct {
	Initial, Max, GiveUpAfter time.Duration
}
