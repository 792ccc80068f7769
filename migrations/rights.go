package migrations

import (
	"fmt"
	"slices"
)

// The kinds of Grant.
const (
	Producer   = "producer"
	Receiver   = "receiver"
	Dispatcher = "dispatcher"
)

var kinds = []string{Producer, Receiver, Dispatcher}

// firstRelease is the oldest schema on which a role can have been granted rights.
const firstRelease = 13

// tableRight is privileges on a table or view, or on some of its columns.
//
// since is the migration that hands the right to roles granted earlier. So a
// released line never changes: a new table, privilege or column gets a line of
// its own, with the number of the unreleased migration.
type tableRight struct {
	since                      int
	privileges, table, columns string
}

const allRows = "SELECT, INSERT, UPDATE, DELETE"

// A producer cannot set created_at or any result: only the owner can.
var producerTables = []tableRight{
	{13, "SELECT", "messages", ""},
	{13, "INSERT", "messages", "dedupe_key, destination, payload, send_after, send_before, priority, ordering_key, traceparent"},
	{13, "SELECT", "attempts", ""},
	{13, "SELECT", "blocked", ""},
	{13, allRows, "endpoints", ""},
	{13, "SELECT", "events", ""},
	{13, "INSERT", "events", "dedupe_key, type, tenant, data, ordering_key, traceparent"},
	{13, "SELECT", "job_runs", ""},
	{13, "SELECT", "job_history", ""},
	{13, "SELECT", "job_watermarks", ""},
}

// The dispatcher cannot delete a message, and so cannot free a key.
var dispatcherTables = []tableRight{
	{13, "SELECT", "migrations", ""},
	{13, "UPDATE", "messages", "state, attempts, doubt_since, sent_at, finished_at, provider_id, error_code, last_error, delivery_at, delivery_ms, delivery_status"},
	{13, allRows, "queue", ""},
	{13, "SELECT, INSERT, DELETE", "wake", ""},
	{13, "SELECT, INSERT, UPDATE", "lanes", ""},
	{13, "SELECT, INSERT", "journal", ""},
	{13, "SELECT, INSERT, DELETE", "frozen", ""},
	{13, "SELECT, INSERT, UPDATE", "charges", ""},
	{13, "SELECT, INSERT, DELETE", "notify_rules", ""},
	{13, allRows, "activity", ""},
	{13, "SELECT, INSERT, UPDATE", "retention", ""},
	{13, "SELECT, INSERT, UPDATE", "jobs", ""},
	{13, "SELECT, INSERT", "job_alerts", ""},
	{13, "SELECT, DELETE", "job_duplicates", ""},
}

var producerFunctions = []string{
	"enqueue", "retry", "cancel", "erase", "rotate_secret",
	"claim_run", "extend_run", "finish_run", "fail_run", "lock_watermark", "advance_watermark",
}

var receiverFunctions = []string{"receive", "prune_inbox"}

// rights is what one kind of client may do.
type rights struct {
	tables []tableRight
	// functions are signatures, since the schema may also contain the
	// application's functions, even under the same names.
	functions []string
}

// rightsAfter returns each kind's rights on the schema that the migrations leave.
// The dispatcher may call every function.
func rightsAfter(all []migration) map[string]rights {
	routines := routinesAfter(all)
	pick := func(tables []tableRight, mayCall func(name string) bool) (picked rights) {
		for _, t := range tables {
			if t.since <= len(all) {
				picked.tables = append(picked.tables, t)
			}
		}
		for id, r := range routines {
			if mayCall(r.name) && r.callable() {
				picked.functions = append(picked.functions, id)
			}
		}
		slices.Sort(picked.functions)
		return picked
	}
	return map[string]rights{
		Producer:   pick(producerTables, func(name string) bool { return slices.Contains(producerFunctions, name) }),
		Receiver:   pick(nil, func(name string) bool { return slices.Contains(receiverFunctions, name) }),
		Dispatcher: pick(slices.Concat(dispatcherTables, producerTables), func(string) bool { return true }),
	}
}

// clauses returns each right as it is written between GRANT and TO.
func (r rights) clauses() (all []string) {
	for _, t := range r.tables {
		privileges := t.privileges
		if t.columns != "" {
			privileges += " (" + t.columns + ")"
		}
		all = append(all, fmt.Sprintf("%s ON outbox.%s", privileges, t.table))
	}
	for _, signature := range r.functions {
		all = append(all, "EXECUTE ON FUNCTION "+signature)
	}
	return all
}
