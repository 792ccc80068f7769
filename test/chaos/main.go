//go:build unix

// Chaos runs three dispatcher processes against fake providers while it breaks
// the processes, the database and the providers. Then it compares the effects
// that the providers counted with the ledger. See docs/chaos.md.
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
	sabotage         string
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1e9), "chooses the messages and the schedule of faults")
	flag.IntVar(&o.messages, "messages", 5000, "how many messages to insert")
	flag.IntVar(&o.faults, "faults", len(deck), "how many faults to schedule")
	flag.StringVar(&o.sabotage, "sabotage", "", "disable a safeguard ("+sabotageNames()+"), and succeed only if the judge notices")
	flag.Parse()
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

func (o options) check(arguments []string) error {
	switch {
	case len(arguments) > 0:
		return fmt.Errorf("unexpected argument %q; -help lists the flags", arguments[0])
	case o.messages < 1000 || o.messages > 2_000_000:
		return errors.New("-messages must be 1000 to 2000000")
	case o.faults < len(deck) || o.faults > 100_000:
		return fmt.Errorf("-faults must be %d to 100000, so that every kind occurs", len(deck))
	case o.sabotage != "" && sabotages[o.sabotage].edits == nil:
		return fmt.Errorf("-sabotage is %q; use one of %s", o.sabotage, sabotageNames())
	}
	return nil
}
