package ops

import (
	"slices"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func TestHealthNamesWhatAPersonMustDealWithFirst(t *testing.T) {
	t.Parallel()
	now := new(time.Now())
	for name, c := range map[string]struct {
		backlog outbox.Backlog
		recent  pace
		limit   float64
		want    Health
	}{
		"a pause before a hold":         {backlog: outbox.Backlog{Served: true, PausedAt: now, HeldSince: now}, want: Paused},
		"no daemon before a hold":       {backlog: outbox.Backlog{HeldSince: now}, want: Unserved},
		"due for under a minute":        {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 59}, want: OK},
		"due for longer":                {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 61}, want: Stalled},
		"waiting for a slot of a rate":  {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 150}, limit: 0.01, want: OK},
		"late, but others were settled": {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 900}, recent: pace{{Age: 30, Settled: 1}}, want: OK},
		"late, but one is in flight":    {backlog: outbox.Backlog{Served: true, Due: 1, InFlight: 1, OldestDueSeconds: 900}, want: OK},
		"one late endpoint":             {backlog: outbox.Backlog{Destination: "ep_a", Served: true, Due: 1, OldestDueSeconds: 900}, want: OK},
	} {
		if got := judge(c.backlog, c.recent, c.limit).Health; got != c.want {
			t.Errorf("%s: it is %s; want %s", name, got, c.want)
		}
	}
}

func TestAStoppedEndpointDoesNotStallTheOthers(t *testing.T) {
	t.Parallel()
	late := outbox.Backlog{Destination: "ep_a", Type: outbox.EndpointType, Served: true, Pending: 1, Due: 1, OldestDueSeconds: 90}
	if sum := judgeEndpoints([]DestinationStatus{judge(late, nil, 0)}, nil, 0); sum.Health != Stalled {
		t.Errorf("with an open endpoint that does not move, they are %s", sum.Health)
	}
	late.PausedAt = new(time.Now())
	if sum := judgeEndpoints([]DestinationStatus{judge(late, nil, 0)}, nil, 0); sum.Health != OK || sum.Due != 1 || sum.DrainSeconds != nil {
		t.Errorf("with a paused one, they are %+v", sum)
	}
}

func TestEveryJobProblemHasAKind(t *testing.T) {
	t.Parallel()
	for _, problem := range jobs.Problems {
		all := Status{Jobs: []jobs.Summary{{Name: "close", Problems: map[jobs.Status]int{problem: 1}}}}.Attention()
		if len(all) != 1 || !slices.Contains(Kinds, all[0].Kind) {
			t.Errorf("a period that is %s gives %+v", problem, all)
		}
	}
}

func TestOnlyBusyTimeCountsTowardsTheRateOfADrain(t *testing.T) {
	t.Parallel()
	// Each case lists what was settled in the buckets that began 4, 14, 24, ... seconds ago.
	for name, c := range map[string]struct {
		settled      []int64
		waited, want float64
	}{
		"busy all minute":           {[]int64{20, 50, 50, 50, 50, 50}, 900, 5},
		"a burst has just begun":    {[]int64{20, 5}, 5, 0},
		"a burst after a trickle":   {[]int64{20, 50, 5, 1, 1, 1}, 15, 5},
		"an old backlog, resumed":   {[]int64{20, 50, 5}, 900, 5},
		"resumed after a short gap": {[]int64{20, 5, 0, 3, 50, 50}, 900, 0},
		"stopped a while ago":       {[]int64{0, 0, 50, 50, 50, 50}, 900, 0},
	} {
		var recent pace
		for i, n := range c.settled {
			if n > 0 {
				recent = append(recent, outbox.Bucket{Age: float64(4 + 10*i), Settled: n})
			}
		}
		if got := recent.steady(c.waited); got != c.want {
			t.Errorf("%s: %v a second; want %v", name, got, c.want)
		}
	}
}
