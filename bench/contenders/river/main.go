// Command river sends each webhook from a River job.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/riverjob"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	count := flag.Int("workers", 1, "MaxWorkers")
	cooldown := flag.Duration("cooldown", river.FetchCooldownDefault, "FetchCooldown")
	poll := flag.Duration("poll", river.FetchPollIntervalDefault, "FetchPollInterval")
	connections := flag.Int("connections", 4, "the pool's size")
	flag.Parse()
	ctx := context.Background()
	signalled, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()

	sender, err := hook.NewClient(*count)
	if err != nil {
		return err
	}
	config, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	config.MaxConns = int32(*connections)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()

	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverjob.Args]) error {
		return sender.Send(ctx, job.Args.Key, job.Args.Body)
	}))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		FetchCooldown:     *cooldown,
		FetchPollInterval: *poll,
		JobTimeout:        -1, // The request has its own.
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: *count}},
		Workers:           workers,
	})
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	<-signalled.Done()
	return client.Stop(ctx)
}
