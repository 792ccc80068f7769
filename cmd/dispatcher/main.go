// Command dispatcher turns committed outbox rows into emails, webhooks and charges.
package main

import (
	"context"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	// net/http prints any stray bytes that a server sends to the standard logger.
	// They can quote a credential, and are not in our log's format.
	log.SetOutput(io.Discard)

	ctx, stop := context.WithCancel(context.Background())
	c := &cli{in: os.Stdin, out: os.Stdout, err: os.Stderr, hurry: make(chan struct{})}

	// The first signal asks for an orderly stop, the second cuts it short, and
	// the third ends the process.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		close(c.hurry)
		signal.Stop(signals)
	}()
	os.Exit(c.execute(ctx, os.Args[1:]))
}
