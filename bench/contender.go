package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// contender is a program that sends messages.
type contender struct {
	name   string
	source string // the folder of its main package
	store  *store // nil if it has no database
	// arguments are its command line for a job.
	arguments func(*lab, job) ([]string, error)
}

// job is what a contender is asked to do.
type job struct {
	batch
	databaseURL string
	to          destination
	// inFlight, if set, overrides the contender's own tuning.
	inFlight int
	// settings are more of the dispatcher's destination's, in YAML.
	settings string
	// sourceURL, if set, is a MySQL database that the dispatcher takes its messages from.
	sourceURL string
}

// destination is a receiver or a provider's fake. Only the dispatcher sends
// to any kind but a webhook.
type destination struct{ kind, url, secret string }

// store is how the benchmark fills and reads a contender's tables.
type store struct {
	migrate func(ctx context.Context, binary string, db *database) error
	// load adds a batch whose payloads are an SQL expression of the number n.
	load func(ctx context.Context, db *database, b batch, payloadSQL string) error
	// producer returns what an application calls to commit webhook n.
	producer func(*lab, *database) (produce, error)
	// channel, if set, is where each lone insert must notify the workers.
	channel string
	// busySQL gives 0 once every result is recorded, and is cheap enough to poll.
	busySQL string
	// sentSQL and rowsSQL count the messages recorded as sent, and all of them.
	sentSQL, rowsSQL string
}

type produce func(ctx context.Context, n int) error

var contenderNames = []string{dispatcher.name, released.name, riverQueue.name, loop.name, ceiling.name}

var dispatcher = contender{
	name: "dispatcher", source: "../cmd/dispatcher", store: &outboxStore,
	arguments: func(l *lab, j job) ([]string, error) {
		target := `url: "${WEBHOOK_URL}", secret: "${WEBHOOK_SECRET}"`
		if j.to.kind != "webhook" {
			target = fmt.Sprintf("base_url: %q, api_key: %q", j.to.url, j.to.secret)
		}
		if j.settings != "" {
			target += ", " + j.settings
		}
		path := filepath.Join(l.dir, "dispatcher.yaml")
		config := fmt.Appendf(nil, `
database: {url: "${DATABASE_URL}", max_connections: %d}
listen: 127.0.0.1:0
destinations:
  %s: {type: %s, concurrency: %d, rate: 0, %s}
`, l.connections, destinationName, j.to.kind, j.workers(l.concurrency), target)
		if j.sourceURL != "" {
			config = fmt.Appendf(config, "sources:\n  app: {type: mysql, url: %q}\n", j.sourceURL)
		}
		return []string{"run", "--config", path}, os.WriteFile(path, config, 0o600)
	},
}

// released is the dispatcher as of the commit that -against names, on that commit's own schema.
var released = contender{name: "released", source: "cmd/dispatcher", store: dispatcher.store, arguments: dispatcher.arguments}

// with is a version of the dispatcher with its defaults and these sections of configuration.
func (c contender) with(sections string) contender {
	c.arguments = func(l *lab, _ job) ([]string, error) {
		path := filepath.Join(l.dir, "dispatcher.yaml")
		config := "database: {url: \"${DATABASE_URL}\"}\nlisten: 127.0.0.1:0\n" + sections + "\n"
		return []string{"run", "--config", path}, os.WriteFile(path, []byte(config), 0o600)
	}
	return c
}

var riverQueue = contender{
	name: "river", source: "contenders/river", store: &riverStore,
	arguments: func(l *lab, j job) ([]string, error) {
		return []string{
			"-workers", strconv.Itoa(j.workers(l.riverWorkers)), "-connections", strconv.Itoa(l.riverConnections),
			"-cooldown", l.riverCooldown.String(), "-poll", l.riverPoll.String(),
		}, nil
	},
}

var loop = contender{
	name: "loop", source: "contenders/loop", store: &bareStore,
	arguments: func(l *lab, j job) ([]string, error) {
		return []string{"-workers", strconv.Itoa(j.workers(l.loopWorkers))}, nil
	},
}

var ceiling = contender{
	name: "ceiling", source: "contenders/ceiling",
	arguments: func(l *lab, j job) ([]string, error) {
		return []string{
			"-workers", strconv.Itoa(j.workers(l.ceilingWorkers)),
			"-first", strconv.Itoa(j.first), "-count", strconv.Itoa(j.count),
		}, nil
	},
}

func (j job) workers(tuned int) int {
	if j.inFlight > 0 {
		return j.inFlight
	}
	return tuned
}
