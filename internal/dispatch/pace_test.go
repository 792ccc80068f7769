package dispatch

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func slotsIn(waits ...time.Duration) (claimed []*outbox.Message) {
	for _, wait := range waits {
		claimed = append(claimed, &outbox.Message{NextSlotIn: wait})
	}
	return claimed
}

func TestSleepBetweenPollsFollowsTheWork(t *testing.T) {
	idle := noon.Add(-time.Hour)
	for name, c := range map[string]struct {
		pace
		poll
		want time.Duration
	}{
		"work":                         {pace{lastWork: idle}, poll{claimed: slotsIn(0), more: true}, 3 * ms},
		"just after work":              {pace{lastWork: noon.Add(-ms)}, poll{}, 3 * ms},
		"half of the lull":             {pace{lastWork: noon.Add(-100 * ms)}, poll{}, 50 * ms},
		"idle":                         {pace{lastWork: idle}, poll{}, 220 * ms},
		"due rows, none claimed":       {pace{lastWork: idle, emptyPolls: 48}, poll{more: true}, 3 * ms},
		"the 50th such poll":           {pace{lastWork: idle, emptyPolls: 49}, poll{more: true}, 6 * ms},
		"a lock that lasts":            {pace{lastWork: idle, emptyPolls: 100_000}, poll{more: true}, 220 * ms},
		"an outage":                    {pace{lastWork: noon}, poll{retryIn: time.Second}, time.Second},
		"claimed, but not loaded":      {pace{lastWork: noon}, poll{claimed: slotsIn(0), retryIn: 50 * ms}, 50 * ms},
		"a rate's slot comes first":    {pace{lastWork: idle, nextSlot: noon.Add(40 * ms)}, poll{}, 41 * ms},
		"a rate's slot is far off":     {pace{lastWork: idle, nextSlot: noon.Add(time.Minute)}, poll{}, 220 * ms},
		"a rate's slot has passed":     {pace{lastWork: idle, nextSlot: noon.Add(-ms)}, poll{}, 220 * ms},
		"idle, and relieved":           {pace{lastWork: idle}, poll{mayRest: true}, time.Hour},
		"relieved, in a lull":          {pace{lastWork: noon.Add(-100 * ms)}, poll{mayRest: true}, 50 * ms},
		"relieved, with due rows":      {pace{lastWork: idle, emptyPolls: 100_000}, poll{mayRest: true, more: true}, 220 * ms},
		"relieved, before a slot":      {pace{lastWork: idle, nextSlot: noon.Add(time.Second)}, poll{mayRest: true}, 1001 * ms},
		"relieved, in an outage":       {pace{lastWork: idle}, poll{mayRest: true, retryIn: time.Second}, time.Second},
		"work, while producers ring":   {pace{lastWork: idle}, poll{claimed: slotsIn(0), more: true, rung: true}, 25 * ms},
		"idle, while producers ring":   {pace{lastWork: idle}, poll{rung: true}, 220 * ms},
		"due rows, while they ring":    {pace{lastWork: idle}, poll{more: true, rung: true}, 3 * ms},
		"short, and a full one is due": {pace{lastWork: idle, shortUntil: noon.Add(ms)}, poll{short: true, rung: true}, ms},
		"a very high rate":             {pace{lastWork: idle}, poll{claimed: slotsIn(ms)}, 2 * ms},
	} {
		c.began = noon
		if _, got := c.after(c.poll, noon); got != c.want {
			t.Errorf("%s: sleeps %s, want %s", name, got, c.want)
		}
	}
}

func TestPaceRemembersTheLastWorkAndTheSoonestSlot(t *testing.T) {
	idle, now := noon.Add(-time.Hour), noon.Add(7*ms)
	before := pace{lastWork: idle, claimTook: ms, nextSlot: noon.Add(300 * ms), emptyPolls: 5}
	worked := func(nextSlot time.Duration) pace {
		return pace{lastWork: now, claimTook: 7 * ms, nextSlot: noon.Add(nextSlot)}
	}
	for name, c := range map[string]struct {
		before pace
		poll
		want pace
	}{
		"work with no rate":    {before, poll{claimed: slotsIn(0)}, worked(300 * ms)},
		"a sooner slot":        {before, poll{claimed: slotsIn(200*ms, 100*ms, 0)}, worked(100 * ms)},
		"a later slot":         {before, poll{claimed: slotsIn(time.Second)}, worked(300 * ms)},
		"the old slot is past": {pace{nextSlot: idle}, poll{claimed: slotsIn(time.Second)}, worked(time.Second)},
		"due rows":             {pace{emptyPolls: 5}, poll{more: true}, pace{emptyPolls: 6}},
		"nothing due":          {pace{emptyPolls: 5}, poll{}, pace{}},
		"a failure":            {before, poll{claimed: slotsIn(0), retryIn: ms}, before},
	} {
		c.began = noon
		if got, _ := c.before.after(c.poll, now); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestIdleEnginePollsUnderFiveTimesASecond(t *testing.T) {
	p, polls := pace{lastWork: noon}, 0
	for now := noon; now.Before(noon.Add(time.Minute)); polls++ {
		var wait time.Duration
		p, wait = p.after(poll{began: now}, now)
		now = now.Add(wait)
	}
	if polls >= 5*60 {
		t.Errorf("%d polls in the minute after the last work", polls)
	}
}

func TestShortClaimsFollowOnlyAFullOneThatLeftNothingBehind(t *testing.T) {
	plain, email := []*outbox.Message{{Plain: true}}, []*outbox.Message{{}}
	allowing := pace{lastWork: noon, plain: true, shortUntil: noon.Add(50 * ms)}
	for name, c := range map[string]struct {
		pace
		poll
		allowedFor time.Duration
		fullAtOnce bool
	}{
		"a full claim":          {poll: poll{claimed: plain, more: true, rung: true}, allowedFor: 220 * ms},
		"an empty one":          {pace: allowing, poll: poll{rung: true}, allowedFor: 220 * ms},
		"a rate's slot is near": {pace: pace{plain: true, nextSlot: noon.Add(40 * ms)}, poll: poll{rung: true}, allowedFor: 40 * ms},
		"a short claim":         {pace: allowing, poll: poll{short: true, claimed: plain, rung: true}, allowedFor: 50 * ms},
		"an email":              {pace: allowing, poll: poll{claimed: email, more: true, rung: true}},
		"little room":           {pace: allowing, poll: poll{claimed: plain, more: true}},
		"due rows":              {pace: allowing, poll: poll{more: true, rung: true}},
		"a failure":             {pace: allowing, poll: poll{retryIn: ms, rung: true}},
		"a short one left some": {pace: allowing, poll: poll{short: true, claimed: plain, more: true, rung: true}, fullAtOnce: true},
		"a short one filled up": {pace: allowing, poll: poll{short: true, claimed: plain}, fullAtOnce: true},
	} {
		c.began = noon
		p, sleep := c.after(c.poll, noon)
		end := noon.Add(c.allowedFor)
		if p.allowsShort(end) || p.allowsShort(end.Add(-1)) != (c.allowedFor > 0) || (sleep == 0) != c.fullAtOnce {
			t.Errorf("after %s: %+v, and a sleep of %s", name, p, sleep)
		}
	}
}
