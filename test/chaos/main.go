//go:build unix

// Chaos runs three dispatcher processes against fake providers while it breaks
// the processes, the database and the providers. Then it compares the effects
// that the providers counted with the ledger. With -source, the messages come
// from MySQL or D1 instead, through two processes. See docs/chaos.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
)

type options struct {
	seed             uint64
	messages, faults int
	sabotage, source string
	rings            bool
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e9), "chooses the messages and the schedule of faults")
	flag.IntVar(&o.messages, "messages", 5000, "how many messages to insert; with -source, 20000 for mysql and 2000 for d1")
	flag.IntVar(&o.faults, "faults", len(deck), "how many faults to schedule")
	flag.StringVar(&o.sabotage, "sabotage", "",
		"disable a safeguard ("+sabotageNames(false)+"; with -source: "+sabotageNames(true)+"), and succeed only if the judge notices")
	flag.StringVar(&o.source, "source", "", "insert the messages into a source: mysql or d1")
	flag.BoolVar(&o.rings, "rings", false, "let producers ring, and kill and freeze the process that listens; the run then has no prepared transaction")
	flag.Parse()
	sized := false
	flag.Visit(func(f *flag.Flag) { sized = sized || f.Name == "messages" })
	if kind, known := sourceKinds[o.source]; known && !sized {
		o.messages = kind.rows
	}
	if err := o.check(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "FAIL (seed %d): %v\n", o.seed, err)
		os.Exit(1)
	}
}

// String is the command that repeats the run.
func (o options) String() string {
	text := fmt.Sprintf("chaos -seed %d -messages %d", o.seed, o.messages)
	if o.source != "" {
		text += " -source " + o.source
	} else {
		text += fmt.Sprint(" -faults ", o.faults)
	}
	if o.sabotage != "" {
		text += " -sabotage " + o.sabotage
	}
	if o.rings {
		text += " -rings"
	}
	return text
}

func (o options) check(arguments []string) error {
	switch {
	case len(arguments) > 0:
		return fmt.Errorf("unexpected argument %q; -help lists the flags", arguments[0])
	case o.source != "" && sourceKinds[o.source].start == nil:
		return fmt.Errorf("-source is %q; use mysql or d1", o.source)
	case o.source != "" && o.faults != len(deck):
		return errors.New("a run with -source has a fixed list of faults; leave out -faults")
	case o.rings && (o.source != "" || o.sabotage != ""):
		return errors.New("-rings goes with neither -source nor -sabotage; leave one out")
	case o.messages < 1000 || o.messages > 2_000_000:
		return errors.New("-messages must be 1000 to 2000000")
	case o.faults < len(deck) || o.faults > 100_000:
		return fmt.Errorf("-faults must be %d to 100000, so that every kind occurs", len(deck))
	case o.sabotage != "" && (sabotages[o.sabotage].edits == nil || sabotages[o.sabotage].source != (o.source != "")):
		return fmt.Errorf("-sabotage is %q; use one of %s", o.sabotage, sabotageNames(o.source != ""))
	}
	return nil
}
