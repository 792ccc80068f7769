//go:build unix

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// report is all that a run found.
type report struct {
	verdict
	production production
	providers  *providers
	evidence   evidence
	faults     [kinds]int
	// backlog is what was pending when the faults ended.
	backlog, resolved         int
	stuck, meddled, strangers int
	reasons                   map[concern]int
	underFaults, draining     time.Duration
}

func (r *report) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	heading := func(name string, total int) { fmt.Fprintf(table, "\n%s\t%d\n", name, total) }
	line := func(name string, n int) { fmt.Fprintf(table, "  %s\t%d\n", name, n) }
	fmt.Fprintf(table, "%s under faults, then %s to finish the %d messages still pending.\n",
		r.underFaults.Round(time.Second), r.draining.Round(time.Second), r.backlog)

	heading("Messages acknowledged", int(r.production.acknowledged.Load()))
	line("inserted again", int(r.production.reruns.Load()))
	line("others rolled back", int(r.production.rolledBack.Load()))
	line("commits that got no answer", int(r.production.unanswered.Load()))

	heading("Scheduled faults", sum(r.faults[:]))
	for k, n := range r.faults {
		line(kindTable[k].name, n)
	}
	var requests [mishaps]int
	for m := range mishaps {
		for d := range r.providers.weather {
			requests[m] += r.providers.weather[d].count(m)
		}
	}
	heading(fmt.Sprintf("Faulty requests, of %d", sum(requests[:])), sum(requests[lostBefore:]))
	for m := lostBefore; m < mishaps; m++ {
		line(mishapNames[m], requests[m])
	}

	fmt.Fprintln(table, "\nExercised")
	line("attempts whose lease ran out", r.evidence.LostLeases)
	line("results heard after the lease", r.evidence.LateReplies)
	line("looks", r.evidence.Looks)
	line("emails adopted after key expiry", r.adopted[email])
	line("charges adopted after key expiry", r.adopted[billing])
	line("webhooks received more than once", r.repeatedWebhooks)
	line("rows that the application locked or changed", r.meddled)
	line("messages that the watchdog queued", r.evidence.Strays)
	line("daemons with other settings that were let in", r.strangers)
	line("messages stuck for a minute", r.stuck)
	line("ordered pairs compared", r.ordered)

	fmt.Fprintln(table, "\nReasons that status gave for stuck messages")
	for _, c := range slices.SortedFunc(maps.Keys(r.reasons), func(a, b concern) int { return cmp.Compare(a.Destination+a.Kind, b.Destination+b.Kind) }) {
		line(c.Destination+": "+c.Kind, r.reasons[c])
	}

	fmt.Fprintf(table, "\nLedger\t%s\t%s\t%s\n", destinationNames[email], destinationNames[billing], destinationNames[hooks])
	for _, s := range dedupe.States() {
		fmt.Fprintf(table, "  %s\t%d\t%d\t%d\n", s, r.states[email][s], r.states[billing][s], r.states[hooks][s])
	}
	heading("Unknown, by cause", sum(slices.Collect(maps.Values(r.causes))))
	for _, cause := range slices.Sorted(maps.Keys(r.causes)) {
		line(cause, r.causes[cause])
	}
	line("of these, resolved to free an ordering key", r.resolved)

	heading("Findings", r.total())
	for o, found := range r.findings {
		line(offenceNames[o], len(found))
	}
}

func (v *verdict) total() (n int) {
	for _, found := range v.findings {
		n += len(found)
	}
	return n
}

// conclude returns nil for a clean run, or for a sabotage that was caught.
func (v *verdict) conclude(out io.Writer, sabotage string) error {
	emails, charges := len(v.findings[duplicateEmail]), len(v.findings[duplicateCharge])
	sabotaged, unseen := sabotage != "", len(v.findings[stuckUnseen])
	switch {
	case sabotage == "watchdog" && unseen > 0:
		fmt.Fprintf(out, "\nPASS: the judge caught the sabotage, with %d stuck unseen\n", unseen)
		return nil
	case sabotage == "watchdog":
		return errors.New("the sabotage should have left a message stuck unseen")
	case sabotaged && emails > 0 && charges > 0:
		fmt.Fprintf(out, "\nPASS: the judge caught the sabotage, with %d duplicate emails and %d duplicate charges\n", emails, charges)
		return nil
	case sabotaged:
		return errors.New("the sabotage should have caused both duplicate emails and duplicate charges")
	case v.total() == 0:
		fmt.Fprintln(out, "\nPASS")
		return nil
	}
	fmt.Fprintln(out)
	for o, found := range v.findings {
		for _, example := range found[:min(len(found), 5)] {
			fmt.Fprintf(out, "%s: %s\n", offenceNames[o], example)
		}
	}
	return fmt.Errorf("findings: %d", v.total())
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}
