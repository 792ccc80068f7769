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
		backlog         outbox.Backlog
		measured, limit float64
		want            Health
	}{
		"a pause before a hold":         {backlog: outbox.Backlog{Served: true, PausedAt: now, HeldSince: now}, want: Paused},
		"no daemon before a hold":       {backlog: outbox.Backlog{HeldSince: now}, want: Unserved},
		"due for under a minute":        {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 59}, want: OK},
		"due for longer":                {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 61}, want: Stalled},
		"waiting for a slot of a rate":  {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 150}, limit: 0.01, want: OK},
		"late, but others were settled": {backlog: outbox.Backlog{Served: true, Due: 1, OldestDueSeconds: 900}, measured: 1, want: OK},
		"late, but one is in flight":    {backlog: outbox.Backlog{Served: true, Due: 1, InFlight: 1, OldestDueSeconds: 900}, want: OK},
		"one late endpoint":             {backlog: outbox.Backlog{Destination: "ep_a", Served: true, Due: 1, OldestDueSeconds: 900}, want: OK},
	} {
		if got := judge(c.backlog, c.measured, c.limit).Health; got != c.want {
			t.Errorf("%s: it is %s; want %s", name, got, c.want)
		}
	}
}

func TestAStoppedEndpointDoesNotStallTheOthers(t *testing.T) {
	t.Parallel()
	late := outbox.Backlog{Destination: "ep_a", Type: outbox.EndpointType, Served: true, Pending: 1, Due: 1, OldestDueSeconds: 90}
	if sum := judgeEndpoints([]DestinationStatus{judge(late, 0, 0)}, 0, 0); sum.Health != Stalled {
		t.Errorf("with an open endpoint that does not move, they are %s", sum.Health)
	}
	late.PausedAt = new(time.Now())
	if sum := judgeEndpoints([]DestinationStatus{judge(late, 0, 0)}, 0, 0); sum.Health != OK || sum.Due != 1 || sum.DrainSeconds != nil {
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
