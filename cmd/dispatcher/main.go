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

	onSignals(stop, func() { close(c.hurry) })
	os.Exit(c.execute(ctx, os.Args[1:]))
}

// onSignals asks for an orderly stop at the first signal, and cuts it short at the
// second. The third ends the process.
//
// SIGHUP counts only as a first signal, because one closed terminal can send it twice,
// and systemd can send it along with SIGTERM. Under nohup it stays ignored.
func onSignals(stop, hurry func()) {
	signals, hangups := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(hangups, syscall.SIGHUP)
	}
	go func() {
		select {
		case <-signals:
		case <-hangups:
		}
		// The same signal may have ended the reader of the log, as in "dispatcher run | tee".
		// A line written to that pipe must not end the process with requests in flight.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		stop()
		<-signals
		hurry()
		signal.Stop(signals)
	}()
}
