//go:build unix

package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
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
	tally      *tally
	faults     [kinds]int
	// backlog is what was pending when the faults ended.
	backlog, resolved                int
	stuck, inLine                    int
	meddled, strangers               int
	killedListeners, frozenListeners int
	reasons                          map[concern]int
	underFaults, draining            time.Duration
}

func (r *report) print(out io.Writer) {
	table := newSheet(out)
	defer table.Flush()
	heading, line := table.heading, table.line
	fmt.Fprintf(table, "%s under faults, then %s to finish the %d messages still pending.\n",
		r.underFaults.Round(time.Second), r.draining.Round(time.Second), r.backlog)

	r.production.print(table)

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
	line("messages that waited a minute in a moving backlog, with no reason given", r.inLine)
	line("listeners killed while producers rang", r.killedListeners)
	line("listeners frozen while producers rang", r.frozenListeners)
	line("ordered pairs compared", r.ordered)

	heading("Invoices", len(r.providers.payers.byCustomer))
	for i := range ingredients {
		if i == acceptedBatches {
			heading("Requests for batches", len(r.providers.mailroom.resend.Batches()))
		}
		line(ingredientNames[i], int(r.tally[i].Load()))
	}

	fmt.Fprintln(table, "\nReasons that status gave for stuck messages")
	for _, c := range slices.SortedFunc(maps.Keys(r.reasons), func(a, b concern) int { return cmp.Compare(a.Destination+a.Kind, b.Destination+b.Kind) }) {
		line(c.Destination+": "+c.Kind, r.reasons[c])
	}

	r.printStates(table, "Ledger", destinations, r.resolved)
	r.printFindings(table, unwritten, overBudget)
}

// sheet is a report's table.
type sheet struct{ *tabwriter.Writer }

func newSheet(out io.Writer) sheet { return sheet{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (s sheet) heading(name string, total int) { fmt.Fprintf(s, "\n%s\t%d\n", name, total) }

func (s sheet) line(name string, n int) { fmt.Fprintf(s, "  %s\t%d\n", name, n) }

func (p *production) print(table sheet) {
	table.heading("Messages acknowledged", int(p.acknowledged.Load()))
	table.line("inserted again", int(p.reruns.Load()))
	table.line("others rolled back", int(p.rolledBack.Load()))
	table.line("commits that got no answer", int(p.unanswered.Load()))
}

// printStates has a column for each of the first so many destinations.
func (v *verdict) printStates(table sheet, title string, columns, resolved int) {
	fmt.Fprintf(table, "\n%s\t%s\n", title, strings.Join(destinationNames[:columns], "\t"))
	for _, s := range dedupe.States() {
		fmt.Fprint(table, "  ", s)
		for _, counts := range v.states[:columns] {
			fmt.Fprint(table, "\t", counts[s])
		}
		fmt.Fprintln(table)
	}
	table.heading("Unknown, by cause", v.unknown())
	for _, cause := range slices.Sorted(maps.Keys(v.causes)) {
		table.line(cause, v.causes[cause])
	}
	table.line("of these, resolved to free other messages", resolved)
}

// printFindings leaves out the offences that the run does not look for.
func (v *verdict) printFindings(table sheet, unjudged ...offence) {
	table.heading("Findings", v.total())
	for o := range offences {
		if !slices.Contains(unjudged, o) {
			table.line(offenceNames[o], len(v.findings[o]))
		}
	}
}

func (v *verdict) unknown() int { return sum(slices.Collect(maps.Values(v.causes))) }

func (v *verdict) total() (n int) {
	for _, found := range v.findings {
		n += len(found)
	}
	return n
}

// conclude returns nil for a clean run, or for a sabotage that was caught.
func (v *verdict) conclude(out io.Writer, sabotage string) error {
	if sabotage != "" {
		return v.concludeSabotage(out, sabotages[sabotage].causes)
	}
	if v.total() == 0 {
		fmt.Fprintln(out, "\nPASS")
		return nil
	}
	fmt.Fprintln(out)
	for o := range offences {
		v.show(out, o)
	}
	return fmt.Errorf("findings: %d", v.total())
}

func (v *verdict) concludeSabotage(out io.Writer, causes []offence) error {
	fmt.Fprintln(out)
	var caught []string
	for _, o := range causes {
		if len(v.findings[o]) == 0 {
			return fmt.Errorf("the sabotage should have caused this, and the judge found none: %s", offenceNames[o])
		}
		v.show(out, o)
		caught = append(caught, fmt.Sprint(len(v.findings[o]), " ", offenceNames[o]))
	}
	fmt.Fprintln(out, "\nPASS: the judge caught the sabotage, with", strings.Join(caught, " and "))
	return nil
}

// show prints the first few findings of a kind.
func (v *verdict) show(out io.Writer, o offence) {
	for _, example := range v.findings[o][:min(len(v.findings[o]), 5)] {
		fmt.Fprintf(out, "%s: %s\n", offenceNames[o], example)
	}
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}
