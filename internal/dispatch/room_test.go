package dispatch

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// The tables spell their numbers out, so that a change to tuning.go shows here.

const ms = time.Millisecond

var (
	noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

	mayRepeat = dedupe.Traits{MayRepeat: true}
	hooks     = &senders.Settings{Traits: mayRepeat, Concurrency: 64, Timeout: 15 * time.Second}
	rated     = &senders.Settings{Traits: mayRepeat, Concurrency: 64, Timeout: 15 * time.Second, Rate: 50}
	charges   = &senders.Settings{Concurrency: 32, Timeout: 80 * time.Second}
	endpoints = &senders.Settings{Traits: mayRepeat, Concurrency: 8, Timeout: 5 * time.Second}
)

func TestRoomIsTheFreeWorkersPlusWhatTheCrewDeliversInARound(t *testing.T) {
	for name, c := range map[string]struct {
		crewLoad
		want int
	}{
		"idle":                         {crewLoad{settings: hooks}, 64},
		"partly busy":                  {crewLoad{settings: hooks, claimed: 60}, 4},
		"full":                         {crewLoad{settings: hooks, claimed: 64}, 0},
		"slowed down since its claim":  {crewLoad{settings: hooks, claimed: 500}, 0},
		"fast":                         {crewLoad{settings: hooks, claimed: 64, delivered: 300}, 300},
		"at most 1000 ahead":           {crewLoad{settings: hooks, claimed: 100, delivered: 5000}, 964},
		"at most 1000 at once":         {crewLoad{settings: hooks, delivered: 5000}, 1000},
		"none ahead under a rate":      {crewLoad{settings: rated, delivered: 300}, 64},
		"none ahead if no repeats":     {crewLoad{settings: charges, delivered: 300}, 32},
		"an alarm stops claims":        {crewLoad{settings: hooks, alarms: 1}, 0},
		"under half a batch is free":   {crewLoad{settings: hooks, claimed: 215, waiting: 151, delivered: 300}, 0},
		"half a batch is free":         {crewLoad{settings: hooks, claimed: 214, waiting: 150, delivered: 300}, 150},
		"any room counts if none wait": {crewLoad{settings: hooks, claimed: 363, delivered: 300}, 1},
	} {
		if got := c.room(); got != c.want {
			t.Errorf("%s: room for %d, want %d", name, got, c.want)
		}
	}
}

func TestEndpointLeavesRoomForTheOthers(t *testing.T) {
	for name, c := range map[string]struct {
		crewLoad
		free, want int
	}{
		"its concurrency":              {crewLoad{claimed: 3}, 1000, 5},
		"at most 32 at once":           {crewLoad{claimed: 1, delivered: 500}, 1000, 32},
		"an eighth of the free slots":  {crewLoad{claimed: 2}, 40, 3},
		"the eighth rounds down":       {crewLoad{claimed: 2}, 39, 2},
		"it has its eighth":            {crewLoad{claimed: 5}, 40, 0},
		"it has more than its eighth":  {crewLoad{claimed: 5}, 8, 0},
		"with none, the SQL limits it": {crewLoad{}, 1, 8},
		"paced":                        {crewLoad{spacedUntil: noon.Add(1)}, 1000, 0},
		"its pace has just passed":     {crewLoad{spacedUntil: noon}, 1000, 8},
		"an alarm stops claims":        {crewLoad{alarms: 1}, 1000, 0},
	} {
		c.settings = endpoints
		if got := c.endpointRoom(c.free, c.free, noon); got != c.want {
			t.Errorf("%s: room for %d, want %d", name, got, c.want)
		}
	}
}

func TestPlanListsDestinationsWithRoomAndEveryBusyEndpoint(t *testing.T) {
	got, wanted := planClaim(workload{
		leaseMargin: 10 * time.Second, endpoints: endpoints, freeSlots: 80, largeBytes: 3 << 20,
		crews: []crewLoad{
			{name: "crm", settings: rated, claimed: 4, largeBytes: 1 << 20},
			{name: "billing", settings: charges, claimed: 32},
			{name: "ep_some", settings: endpoints, endpoint: true, claimed: 2, largeBytes: 2 << 20},
			// Left out, it would count as idle and get more.
			{name: "ep_full", settings: endpoints, endpoint: true, claimed: 8},
		},
	}, noon)
	want := outbox.Plan{
		Bytes:         45 << 20,
		Destinations:  map[string]outbox.Want{"crm": {Room: 60, Bytes: 1 << 20, Rate: 50, Lease: 25}},
		Endpoints:     outbox.Want{Room: 8, Lease: 15, Free: 80},
		BusyEndpoints: map[string]outbox.Holding{"ep_some": {Room: 6, Claimed: 2, Bytes: 2 << 20}, "ep_full": {Claimed: 8}},
		Tenants: outbox.Sharing{
			Slots: outbox.Share{Level: 81, Reserve: 9},
			Bytes: outbox.Share{Level: 37<<20 - 37<<20/10, Reserve: 37 << 20 / 10},
			Busy:  map[int64]outbox.Holding{0: {Room: 71, Claimed: 10, Bytes: 2 << 20}},
		},
	}
	if !wanted || !reflect.DeepEqual(got, want) {
		t.Errorf("wanted %t, with the plan\n%+v\nwant\n%+v", wanted, got, want)
	}
}

func TestNoClaimIsMadeWithoutRoom(t *testing.T) {
	for name, c := range map[string]struct {
		claimed, freeSlots int
		want               bool
	}{
		"all is full":            {32, 0, false},
		"endpoints are overfull": {32, -3, false},
		"a destination has room": {31, 0, true},
		"endpoints have room":    {32, 1, true},
	} {
		w := workload{endpoints: endpoints, freeSlots: c.freeSlots, crews: []crewLoad{{settings: charges, claimed: c.claimed}}}
		if plan, wanted := planClaim(w, noon); wanted != c.want || plan.Endpoints.Free < 0 {
			t.Errorf("%s: wanted %t, with %d free slots", name, wanted, plan.Endpoints.Free)
		}
	}
}

func TestOnlyASlowEndpointWithNothingInHandIsForgotten(t *testing.T) {
	for name, c := range map[string]struct {
		crewLoad
		want bool
	}{
		"nothing in hand":        {crewLoad{endpoint: true, delivered: 8}, true},
		"fast":                   {crewLoad{endpoint: true, delivered: 9}, false},
		"a task":                 {crewLoad{endpoint: true, claimed: 1}, false},
		"a worker":               {crewLoad{endpoint: true, workers: 1}, false},
		"an alarm":               {crewLoad{endpoint: true, alarms: 1}, false},
		"configured destination": {crewLoad{}, false},
	} {
		if c.settings = endpoints; c.idle() != c.want {
			t.Errorf("%s: idle is %t", name, !c.want)
		}
	}
}

func TestClaimerIsWokenAtHalfABatchAndWhenNothingWaits(t *testing.T) {
	var woken []int
	for waiting := 300; waiting >= 0; waiting-- {
		if runningLow(waiting, 300) {
			woken = append(woken, waiting)
		}
	}
	if !slices.Equal(woken, []int{150, 0}) {
		t.Errorf("woken with %v waiting", woken)
	}
}

func TestRoundGrowsWithSlowClaimsButStaysInsideTheMargin(t *testing.T) {
	for _, c := range []struct{ claimTook, margin, want time.Duration }{
		{0, 16 * time.Second, 120 * ms},
		{40 * ms, 16 * time.Second, 120 * ms},
		{100 * ms, 16 * time.Second, 300 * ms},
		{time.Second, 16 * time.Second, 2 * time.Second},
		{0, 400 * ms, 50 * ms},
	} {
		if got := roundFor(c.claimTook, c.margin); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestDeliveriesCountForTwoRounds(t *testing.T) {
	before := progress{recent: 5, earlier: 9, roundStart: noon, failures: 2}
	for _, c := range []struct {
		age       time.Duration
		want      progress
		delivered int
	}{
		{99 * ms, before, 9},
		{100 * ms, progress{earlier: 5, roundStart: noon.Add(100 * ms), failures: 2}, 5},
		{199 * ms, progress{earlier: 5, roundStart: noon.Add(199 * ms), failures: 2}, 5},
		{200 * ms, progress{roundStart: noon.Add(200 * ms), failures: 2}, 0},
	} {
		if got := before.at(noon.Add(c.age), 100*ms); got != c.want || got.delivered() != c.delivered {
			t.Errorf("after %s: %+v, which delivered %d", c.age, got, got.delivered())
		}
	}
}

func TestFailureStopsClaimingAheadAndSuccessEndsTheRun(t *testing.T) {
	before := progress{recent: 5, earlier: 9, failures: 2}
	for h, want := range map[health]progress{
		healthy: {recent: 6, earlier: 9},
		failing: {failures: 3}, refusing: {failures: 3},
		unused: before, undecided: before, answered: before, unavailable: before,
	} {
		if got := before.after(h); got != want {
			t.Errorf("health %d: %+v, want %+v", h, got, want)
		}
	}
}

func TestEachMessageCostsAnEndpointAMillisecondWhileOthersHaveWork(t *testing.T) {
	for name, c := range map[string]struct{ paced, crowded, want time.Duration }{
		"the first of a claim":     {-time.Hour, time.Second, ms},
		"a later one":              {7 * ms, time.Second, 8 * ms},
		"the crowd has just left":  {-time.Hour, 0, -time.Hour},
		"its debt outlasts others": {7 * ms, -time.Second, 7 * ms},
	} {
		if got := spacedAfter(noon.Add(c.paced), noon.Add(c.crowded), noon).Sub(noon); got != c.want {
			t.Errorf("%s: paced for %s, want %s", name, got, c.want)
		}
	}
}

func TestTaskMustStartWhileMostOfItsLeaseIsLeft(t *testing.T) {
	for _, c := range []struct{ lease, margin, want time.Duration }{
		{30 * time.Second, 15 * time.Second, 7500 * ms},
		{15 * time.Second, 10 * ms, time.Second},
		{400 * ms, 10 * ms, 200 * ms},
	} {
		if got := startWait(c.lease, c.margin); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAClaimIsRoomyOnlyIfNoLimitCanHaveCutItShort(t *testing.T) {
	some := func(n int, destination string, size int) []*outbox.Message {
		return slices.Repeat([]*outbox.Message{{Destination: destination, Size: size}}, n)
	}
	crm := func(claimed, alarms int) workload {
		return workload{freeSlots: 1000, crews: []crewLoad{{name: "crm", settings: hooks, claimed: claimed, alarms: alarms}}}
	}
	for name, c := range map[string]struct {
		workload
		claimed []*outbox.Message
		want    bool
	}{
		"nothing due":                  {crm(0, 0), nil, true},
		"a few":                        {crm(56, 0), some(7, "crm", 10), true},
		"many":                         {crm(0, 0), some(8, "crm", 10), false},
		"the last free worker":         {crm(63, 0), some(1, "crm", 10), false},
		"another destination is full":  {crm(64, 0), some(1, "ep_a", 10), false},
		"an alarm":                     {crm(0, 1), nil, false},
		"a large payload":              {crm(0, 0), some(1, "crm", 1<<20), false},
		"large payloads in hand":       {workload{freeSlots: 1000, largeBytes: 1}, nil, false},
		"unwritten results":            {workload{freeSlots: 1000, full: []string{"crm"}}, nil, false},
		"a spaced endpoint":            {workload{at: noon, freeSlots: 1000, crews: []crewLoad{{settings: hooks, spacedUntil: noon.Add(ms)}}}, nil, false},
		"few of the endpoints' slots":  {workload{freeSlots: 939}, some(1, "ep_a", 10), true},
		"many of the endpoints' slots": {workload{freeSlots: 938}, some(1, "ep_a", 10), false},
		"an endpoint's concurrency":    {workload{freeSlots: 1000}, some(2, "ep_a", 10), false},
	} {
		c.endpoints = &senders.Settings{Concurrency: 2}
		if got := c.roomyAfter(c.claimed, 1000); got != c.want {
			t.Errorf("%s: %t", name, got)
		}
	}
}
