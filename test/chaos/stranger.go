//go:build unix

package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// otherSettings are the edits that make a stranger's configuration from the usual one.
var otherSettings = [...]*strings.Replacer{
	// It would erase at once, and hold each destination to a request in three hours.
	strings.NewReplacer("\nlisten:", "\nretention: 1s\nlisten:", "rate: 0\n", "rate: 0.0001\n"),
	// It takes the emails for webhooks, and the webhooks for emails.
	strings.NewReplacer("\n  email:", "\n  hooks:", "\n  hooks:", "\n  email:"),
}

// stranger runs one more process, with other settings, for a while. It may well be refused.
func (w *world) stranger(ctx context.Context, f fault) error {
	d := &daemon{binary: w.daemons[0].binary, config: filepath.Join(w.dir, "stranger.yaml")}
	text := otherSettings[f.variant].Replace(w.configuration(w.db.url(), false))
	if err := os.WriteFile(d.config, []byte(text), 0o600); err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(w.dir, "stranger.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	ctx, cancel := context.WithTimeout(ctx, f.length)
	defer cancel()
	cmd := d.command(ctx, "run")
	var said strings.Builder
	cmd.Stderr = io.MultiWriter(log, &said)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 2*time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = cmd.Wait() // However it ends, the judge goes by what it did to the others.
	if strings.Contains(said.String(), "msg=started") {
		w.strangers++
	}
	return nil
}

// releasedDaemon has the last release work beside the others for a while, and then kills it.
// Other faults can fill that while, so it stays longer until it has met a charge and a follow-up.
func (w *world) releasedDaemon(ctx context.Context, f fault) error {
	ctx, cancel := context.WithTimeout(ctx, 3*f.length)
	defer cancel()
	hasWorked := func() bool {
		// An error is another fault's doing, and leaves no rows.
		begun, _ := query[struct{ ID int64 }](ctx, w.db.url(), "SELECT message_id FROM public.beginnings WHERE application = 'released' LIMIT 1")
		return len(begun) > 0 && w.tally[failedByReleased].Load() > 0
	}
	go func() {
		defer cancel()
		for wait := f.length; duration.Sleep(ctx, wait) && !hasWorked(); {
			wait = time.Second
		}
	}()
	return w.released.supervise(ctx)
}
