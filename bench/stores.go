package main

import (
	"context"
	"fmt"
	"os/exec"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/riverjob"
)

const destinationName = "bench"

var outboxStore = store{
	// By the contender's own binary, so that each version gets the schema that it expects.
	migrate: func(ctx context.Context, binary string, db *database) error {
		cmd := exec.CommandContext(ctx, binary, "migrate")
		cmd.Env = []string{"DATABASE_URL=" + db.url}
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	},
	load:     loadInto("outbox.messages"),
	producer: produceInto("outbox.messages"),
	busySQL:  `SELECT count(*) FROM (SELECT FROM outbox.queue ORDER BY message_id DESC LIMIT 1) q`,
	sentSQL:  `SELECT count(*) FROM outbox.messages WHERE state = 'sent'`,
	rowsSQL:  `SELECT count(*) FROM outbox.messages`,
}

// bareStore is the least that an outbox with dedupe keys needs.
var bareStore = store{
	migrate: func(ctx context.Context, _ string, db *database) error {
		_, err := db.pool.Exec(ctx, `
			CREATE TABLE bare_outbox (
				id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
				created_at  timestamptz NOT NULL DEFAULT now(),
				sent_at     timestamptz,
				dedupe_key  text NOT NULL UNIQUE,
				destination text NOT NULL,
				payload     json NOT NULL
			);
			CREATE INDEX ON bare_outbox (id) WHERE sent_at IS NULL`)
		return err
	},
	load:     loadInto("bare_outbox"),
	producer: produceInto("bare_outbox"),
	busySQL:  `SELECT count(*) FROM (SELECT FROM bare_outbox WHERE sent_at IS NULL ORDER BY id DESC LIMIT 1) q`,
	sentSQL:  `SELECT count(*) FROM bare_outbox WHERE sent_at IS NOT NULL`,
	rowsSQL:  `SELECT count(*) FROM bare_outbox`,
}

// riverStore leaves River's unique jobs off, which spares it the work of a dedupe key.
var riverStore = store{
	migrate: func(ctx context.Context, _ string, db *database) error {
		migrator, err := rivermigrate.New(riverpgxv5.New(db.pool), nil)
		if err == nil {
			_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		}
		return err
	},
	load: func(ctx context.Context, db *database, b batch, payloadSQL string) error {
		_, err := db.pool.Exec(ctx, `
			INSERT INTO river_job (kind, max_attempts, args)
			SELECT $3, $4, jsonb_build_object('key', `+hook.KeySQL+`, 'body', (`+payloadSQL+`)::jsonb)
			FROM `+numbersSQL, b.first, b.count, riverjob.Args{}.Kind(), river.MaxAttemptsDefault)
		return err
	},
	producer: func(l *lab, db *database) (produce, error) {
		// The cooldown also sets how often inserts wake the workers.
		client, err := river.NewClient(riverpgxv5.New(db.pool), &river.Config{FetchCooldown: l.riverCooldown})
		return func(ctx context.Context, n int) error {
			_, err := client.Insert(ctx, riverjob.Args{Key: hook.Key(n), Body: hook.Body(n)}, nil)
			return err
		}, err
	},
	channel: "public.river_insert",
	busySQL: `
		SELECT count(*) FROM (
			SELECT FROM river_job WHERE state = 'running' AND queue = 'default'
			ORDER BY priority DESC, scheduled_at DESC, id DESC LIMIT 1) q`,
	sentSQL: `SELECT count(*) FROM river_job WHERE state = 'completed'`,
	rowsSQL: `SELECT count(*) FROM river_job`,
}

// numbersSQL gives a column n from a batch's first number and count.
const numbersSQL = `generate_series($1::bigint, $1::bigint + $2::bigint - 1) n`

func loadInto(table string) func(context.Context, *database, batch, string) error {
	return func(ctx context.Context, db *database, b batch, payloadSQL string) error {
		_, err := db.pool.Exec(ctx, `
			INSERT INTO `+table+` (dedupe_key, destination, payload)
			SELECT `+hook.KeySQL+`, $3, (`+payloadSQL+`)::json FROM `+numbersSQL, b.first, b.count, destinationName)
		return err
	}
}

func produceInto(table string) func(*lab, *database) (produce, error) {
	sql := `INSERT INTO ` + table + ` (dedupe_key, destination, payload) VALUES ($1, $2, $3) ON CONFLICT (dedupe_key) DO NOTHING`
	return func(_ *lab, db *database) (produce, error) {
		return func(ctx context.Context, n int) error {
			_, err := db.pool.Exec(ctx, sql, hook.Key(n), destinationName, hook.Body(n))
			return err
		}, nil
	}
}
