// Command bench measures the dispatcher beside River, a row-per-transaction
// loop and plain HTTP, on one private PostgreSQL with fsync on. It needs Linux.
//
//	go run -C bench . [flags] [scenario...]
//
// It fails if a message is lost, repeated or badly signed. A missed target is
// only reported.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
)

func main() {
	log.SetFlags(0)
	o, err := parseOptions(flag.CommandLine, os.Args[1:])
	if err != nil {
		log.Print("bench: ", err)
		os.Exit(2)
	}
	if err := run(o); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	l := &lab{options: o}
	defer func() { err = errors.Join(err, l.close()) }()
	if err := l.open(ctx); err != nil {
		return err
	}
	all, err := l.describe(ctx)
	if err != nil {
		return err
	}
	fmt.Print(all.Heading())
	for _, s := range o.scenarios {
		result, err := l.play(ctx, s)
		if err != nil {
			return err
		}
		if len(result.Rows) == 0 {
			log.Printf("%s: passed over, as -only leaves it no contender", s.name)
			continue
		}
		fmt.Print(result.Markdown())
		// Saved as it goes, so that a late failure keeps the earlier figures.
		all.Results = append(all.Results, result)
		if err := save(o, all); err != nil {
			return err
		}
	}
	return nil
}

func save(o options, all *report.Report) error {
	if o.jsonFile != "" {
		content, err := json.MarshalIndent(all, "", "  ")
		if err != nil {
			return err
		}
		if err := os.WriteFile(o.jsonFile, append(content, '\n'), 0o644); err != nil {
			return err
		}
	}
	if o.chartFile != "" {
		return os.WriteFile(o.chartFile, all.Chart(), 0o644)
	}
	return nil
}
