// Command ceiling sends the webhooks with no database: the rate that no outbox can pass.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	workers := flag.Int("workers", 1, "requests in flight")
	first := flag.Int("first", 0, "the first message's number")
	count := flag.Int64("count", 0, "messages to send")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client, err := hook.NewClient(*workers)
	if err != nil {
		return err
	}
	var taken atomic.Int64
	group, sending := errgroup.WithContext(context.Background())
	for range *workers {
		group.Go(func() error {
			for i := taken.Add(1); i <= *count && ctx.Err() == nil; i = taken.Add(1) {
				n := *first + int(i) - 1
				if err := client.Send(sending, hook.Key(n), hook.Body(n)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// Peak memory can be read only from a live process.
	<-ctx.Done()
	return nil
}
