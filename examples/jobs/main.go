// Command jobs holds the example jobs in Go. "dispatcher job run" claims the
// period and records the result, so a job only has to be safe to repeat:
//
//	dispatcher job run monthly-billing -- jobs monthly-billing
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// A job returns how many records its period has.
type job func(ctx context.Context, db *pgx.Conn, period string) (int, error)

var jobs = map[string]job{
	"monthly-billing": monthlyBilling,
	"weekly-digest":   weeklyDigest,
	"order-facts":     orderFacts,
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if len(os.Args) != 2 || jobs[os.Args[1]] == nil {
		return errors.New("usage: jobs monthly-billing|weekly-digest|order-facts")
	}
	name, period := os.Args[1], os.Getenv("DISPATCHER_PERIOD")
	if period == "" && name != "order-facts" {
		return fmt.Errorf("no period; use: dispatcher job run %s -- jobs %[1]s", name)
	}
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer func() { _ = db.Close(ctx) }()

	records, err := jobs[name](ctx, db, period)
	if path := os.Getenv("DISPATCHER_RECORDS_FILE"); err == nil && path != "" {
		return os.WriteFile(path, []byte(strconv.Itoa(records)), 0o600)
	}
	return err
}
