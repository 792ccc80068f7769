//go:build unix

package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// sourceReport is all that a run with -source found.
type sourceReport struct {
	*sourceWorld
	verdict
	faults                []sourceFault
	calls                 *callCount
	resolved              int
	underFaults, draining time.Duration
}

func (r *sourceReport) print(out io.Writer) {
	table := newSheet(out)
	defer table.Flush()
	fmt.Fprintf(table, "%s under faults, then %s to finish.\n", r.underFaults.Round(time.Second), r.draining.Round(time.Second))
	r.production.print(table)

	table.heading("Faults", len(r.faults))
	counts := map[string]int{}
	for _, f := range r.faults {
		counts[f.name]++
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		table.line(name, counts[name])
	}

	fmt.Fprintln(table, "\nExercised")
	for h, name := range hazardNames {
		table.line(name, int(r.proof[h].Load()))
	}
	table.line("emails adopted after key expiry", r.adopted[email])
	table.line("charges adopted after key expiry", r.adopted[billing])
	table.line("webhooks received more than once", r.repeatedWebhooks)
	table.line("ordered pairs compared", r.ordered)

	table.heading("Messages that the restore lost", len(r.lost.finished)+sum(r.lost.open[:])+sum(r.lost.unmarked[:]))
	table.line("finished", len(r.lost.finished))
	table.line("not yet marked", sum(r.lost.unmarked[:]))
	table.line("marked and unfinished", sum(r.lost.open[:]))
	table.line("of these, emails sent under a forgotten key", r.lost.sent[email])
	table.line("of these, charges made under a forgotten key", r.lost.sent[billing])

	if r.calls != nil {
		table.heading("Calls to the source", r.calls.total)
		table.line(fmt.Sprintf("the most in %s, of %d allowed", budgetSpan, budgetCalls), r.calls.most)
	}
	r.printStates(table, "Rows, less those refused", invoices, r.resolved)
	r.printFindings(table, brokenBatch, paidTwice, duplicateRefund, overLimit, retryAfterVoid, stuckUnseen, erased)
}
