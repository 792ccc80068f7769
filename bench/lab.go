package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/usage"
	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
	"github.com/outbox-dispatcher/dispatcher/internal/sources/mysql/localmysql"
	"github.com/outbox-dispatcher/dispatcher/test/release"
)

// serverSettings suit a small production server, and keep checkpoints out of a
// run. Autovacuum stays on.
var serverSettings = map[string]string{
	"shared_buffers":     "1GB",
	"max_wal_size":       "8GB",
	"min_wal_size":       "2GB",
	"checkpoint_timeout": "30min",
	"random_page_cost":   "1.1",
	"max_connections":    "200",
}

// lab is what the scenarios of one invocation share.
type lab struct {
	options
	dir        string
	server     *localpg.Server
	admin      *pgx.Conn
	postmaster int
	binaries   map[string]string // by contender
	databases  int
	// round counts from 0, of the rounds that the current scenario has.
	round, rounds int
	// These are built once, and shared by the runs that need them.
	history, charges *database
	mysql            *localmysql.Server
	sourceHistory    *source
}

func (l *lab) open(ctx context.Context) (err error) {
	if l.dir, err = os.MkdirTemp("", "dispatcher-bench-"); err != nil {
		return err
	}
	l.binaries = map[string]string{}
	if l.dispatcherBinary != "" {
		if l.binaries[dispatcher.name], err = filepath.Abs(l.dispatcherBinary); err != nil {
			return err
		}
	}
	// Exported now, so that a wrong commit fails before anything has been measured.
	if l.enters(released) {
		if err := release.Export(ctx, "..", l.against, l.releasedTree()); err != nil {
			return err
		}
	}
	l.server, err = localpg.Start(ctx, localpg.Options{Durable: true, Settings: serverSettings, Progress: os.Stderr})
	if err != nil {
		return err
	}
	if l.admin, err = pgx.Connect(ctx, l.server.URL()); err != nil {
		return err
	}
	if l.postmaster, err = usage.Parent(int(l.admin.PgConn().PID())); err != nil {
		return fmt.Errorf("the benchmark needs Linux's /proc: %w", err)
	}
	return nil
}

func (l *lab) close() error {
	for _, db := range []*database{l.history, l.charges} {
		if db != nil {
			db.pool.Close()
		}
	}
	if l.sourceHistory != nil && l.sourceHistory.ledger != nil {
		l.sourceHistory.ledger.pool.Close()
	}
	var err error
	if l.mysql != nil {
		err = l.mysql.Stop()
	}
	if l.server != nil {
		err = errors.Join(err, l.server.Stop())
	}
	return errors.Join(err, os.RemoveAll(l.dir))
}

// describe starts a report, with the settings as the server itself gives them.
func (l *lab) describe(ctx context.Context) (*report.Report, error) {
	hardware, err := usage.Hardware()
	if err != nil {
		return nil, err
	}
	r := &report.Report{
		Command:  strings.Join(append([]string{"go run -C bench ."}, os.Args[1:]...), " "),
		Hardware: hardware, Go: runtime.Version(), Tuning: l.tuning(), Scale: l.scale,
	}
	names := append([]string{"fsync", "synchronous_commit"}, slices.Sorted(maps.Keys(serverSettings))...)
	return r, l.admin.QueryRow(ctx, `
		SELECT split_part(current_setting('server_version'), ' ', 1), string_agg(name || '=' || current_setting(name), ', ')
		FROM unnest($1::text[]) name`, names).Scan(&r.PostgreSQL, &r.Settings)
}

// binary builds a contender's program the first time.
func (l *lab) binary(ctx context.Context, c contender) (string, error) {
	if _, ok := l.binaries[c.name]; !ok {
		source := c.source
		if c.name == released.name {
			source = filepath.Join(l.releasedTree(), source)
		}
		if err := l.build(ctx, c.name, source); err != nil {
			return "", err
		}
	}
	return l.binaries[c.name], nil
}

// releasedTree holds the files of the commit that -against names.
func (l *lab) releasedTree() string { return filepath.Join(l.dir, "released-source") }

// build compiles the main package in the folder source as the named contender's program.
func (l *lab) build(ctx context.Context, name, source string) error {
	log.Printf("building %s", name)
	path := filepath.Join(l.dir, name)
	build := exec.CommandContext(ctx, "go", "build", "-C", source, "-o", path, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s (run this as go run -C bench .): %w\n%s", source, err, output)
	}
	l.binaries[name] = path
	return nil
}
