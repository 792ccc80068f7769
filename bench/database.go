package main

import (
	"context"
	"fmt"
	"log"
	"net/url"

	"github.com/jackc/pgx/v5/pgxpool"
)

// producerConnections is the most that the benchmark's own inserts use at once.
const producerConnections = 32

// database holds one contender's tables.
type database struct {
	name, url string
	pool      *pgxpool.Pool
	// next is the number that the next message takes.
	next int
}

// batch is a range of message numbers.
type batch struct{ first, count int }

// take reserves numbers that this database has not seen.
func (db *database) take(count int) batch {
	db.next += count
	return batch{db.next - count, count}
}

// newDatabase returns an empty database with the contender's schema.
func (l *lab) newDatabase(ctx context.Context, c contender) (*database, error) {
	// Built before the database is prepared, so that no run follows a compiler.
	binary, err := l.binary(ctx, c)
	if err != nil {
		return nil, err
	}
	l.databases++
	db := &database{name: fmt.Sprintf("bench_%d", l.databases)}
	if _, err := l.admin.Exec(ctx, "CREATE DATABASE "+db.name); err != nil {
		return nil, err
	}
	address, err := url.Parse(l.server.URL())
	if err != nil {
		return nil, err
	}
	address.Path = db.name
	db.url = address.String()
	if db.pool, err = pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", db.url, producerConnections)); err != nil {
		return nil, err
	}
	if c.store != nil {
		if err := c.store.migrate(ctx, binary, db); err != nil {
			l.drop(ctx, db)
			return nil, fmt.Errorf("create the schema: %w", err)
		}
	}
	return db, nil
}

// drop keeps a finished run's vacuuming out of the next one.
func (l *lab) drop(ctx context.Context, db *database) {
	db.pool.Close()
	if _, err := l.admin.Exec(ctx, "DROP DATABASE "+db.name+" WITH (FORCE)"); err != nil && ctx.Err() == nil {
		log.Printf("drop %s: %v", db.name, err)
	}
}

// settle is the same preparation before every run.
func (db *database) settle(ctx context.Context) error {
	if _, err := db.pool.Exec(ctx, "VACUUM (ANALYZE)"); err != nil {
		return err
	}
	_, err := db.pool.Exec(ctx, "CHECKPOINT")
	return err
}

// number runs a query that returns one.
func (db *database) number(ctx context.Context, sql string, args ...any) (n int, err error) {
	err = db.pool.QueryRow(ctx, sql, args...).Scan(&n)
	return n, err
}
