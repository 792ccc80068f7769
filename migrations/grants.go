package migrations

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The kinds of Grant.
const (
	Producer   = "producer"
	Receiver   = "receiver"
	Dispatcher = "dispatcher"
)

// Grant gives a database role what one kind of client needs, and no more.
type Grant struct{ Kind, Role string }

// right is privileges on a table, or on some of its columns.
type right struct{ privileges, table, columns string }

type rights struct {
	tables    []right
	functions []string
}

const allRows = "SELECT, INSERT, UPDATE, DELETE"

// A producer cannot set created_at or any result: only the owner can.
var producerTables = []right{
	{"SELECT", "messages", ""},
	{"INSERT", "messages", "dedupe_key, destination, payload, send_after, send_before, priority, ordering_key, traceparent"},
	{"SELECT", "attempts", ""},
	{"SELECT", "blocked", ""},
	{allRows, "endpoints", ""},
	{"SELECT", "events", ""},
	{"INSERT", "events", "dedupe_key, type, tenant, data, ordering_key, traceparent"},
	{"SELECT", "job_runs", ""},
	{"SELECT", "job_history", ""},
	{"SELECT", "job_watermarks", ""},
}

// The dispatcher cannot delete a message, and so cannot free a key.
var dispatcherTables = []right{
	{"SELECT", "migrations", ""},
	{"UPDATE", "messages", "state, attempts, doubt_since, sent_at, finished_at, provider_id, error_code, last_error, delivery_at, delivery_ms, delivery_status"},
	{allRows, "queue", ""},
	{"SELECT, INSERT, DELETE", "wake", ""},
	{"SELECT, INSERT, UPDATE", "lanes", ""},
	{"SELECT, INSERT", "journal", ""},
	{"SELECT, INSERT, DELETE", "frozen", ""},
	{"SELECT, INSERT, UPDATE", "charges", ""},
	{"SELECT, INSERT, DELETE", "notify_rules", ""},
	{allRows, "activity", ""},
	{"SELECT, INSERT, UPDATE", "retention", ""},
	{"SELECT, INSERT, UPDATE", "jobs", ""},
	{"SELECT, INSERT", "job_alerts", ""},
	{"SELECT, DELETE", "job_duplicates", ""},
}

func rightsOf(kind string) rights {
	switch kind {
	case Producer:
		return rights{producerTables, []string{
			"enqueue", "retry", "cancel", "erase", "rotate_secret",
			"claim_run", "extend_run", "finish_run", "fail_run", "lock_watermark", "advance_watermark",
		}}
	case Dispatcher:
		return rights{append(dispatcherTables, producerTables...), callable()}
	}
	return rights{functions: []string{"receive", "prune_inbox"}}
}

var functionHead = regexp.MustCompile(`(?m)^CREATE FUNCTION outbox\.(\w+)\((\) RETURNS trigger)?`)

// callable names our functions that are not triggers. The schema may hold
// others' too, so they are read from the migrations.
func callable() (names []string) {
	for _, m := range embedded() {
		for _, head := range functionHead.FindAllStringSubmatch(m.sql, -1) {
			if head[2] == "" {
				names = append(names, head[1])
			}
		}
	}
	return slices.Compact(names)
}

// signatures tell apart the functions that share a name. Any other needs none.
func signatures(name string) []string {
	if name == "advance_watermark" {
		return []string{"(text, timestamptz, outbox.row_id)", "(text, timestamptz, bigint)", "(text, timestamptz, uuid)"}
	}
	return []string{""}
}

// ParseGrant reads KIND=ROLE.
func ParseGrant(text string) (Grant, error) {
	kind, role, _ := strings.Cut(text, "=")
	g := Grant{strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(role)}
	switch {
	case g.Role == "" || (g.Kind != Producer && g.Kind != Receiver && g.Kind != Dispatcher):
		return g, errors.New("write producer=ROLE, receiver=ROLE or dispatcher=ROLE")
	case strings.EqualFold(g.Role, "public"):
		return g, errors.New("nothing is granted to PUBLIC; name a role")
	case len(g.Role) > 63 || strings.ContainsAny(g.Role, "$\x00"):
		return g, errors.New("the role's name must be at most 63 bytes, with no $ in it")
	}
	return g, nil
}

// SQL is one statement that makes the grant. It can be run again.
func (g Grant) SQL(schema string) string {
	r, role := rightsOf(g.Kind), quote(g.Role)
	statements := []string{lock(schema), fmt.Sprintf("\nGRANT USAGE ON SCHEMA %s TO %s;", quote(schema), role)}
	for _, t := range r.tables {
		privileges := t.privileges
		if t.columns != "" {
			privileges += " (" + t.columns + ")"
		}
		statements = append(statements, fmt.Sprintf("\nGRANT %s ON %s.%s TO %s;", privileges, quote(schema), t.table, role))
	}
	for _, name := range r.functions {
		for _, arguments := range signatures(name) {
			statements = append(statements,
				fmt.Sprintf("\nGRANT EXECUTE ON FUNCTION %s.%s%s TO %s;", quote(schema), name, Rename(arguments, schema), role))
		}
	}
	return block(statements...)
}

// Missing lists the rights of a kind that the current user lacks.
func Missing(ctx context.Context, db Querier, schema, kind string) (missing []string, err error) {
	r := rightsOf(kind)
	var privileges, tables, columns []string
	for _, t := range r.tables {
		for privilege := range strings.SplitSeq(t.privileges, ", ") {
			for column := range strings.SplitSeq(t.columns, ", ") {
				privileges, tables, columns = append(privileges, privilege), append(tables, quote(schema)+"."+t.table), append(columns, column)
			}
		}
	}
	err = db.QueryRow(ctx, `
		SELECT ARRAY(
			SELECT DISTINCT privilege || ' on ' || name::regclass::text
			FROM unnest($1::text[], $2::text[], $3::text[]) r (privilege, name, col)
			WHERE NOT CASE WHEN col = '' THEN has_table_privilege(name, privilege) ELSE has_column_privilege(name, col, privilege) END
			UNION ALL
			SELECT 'EXECUTE on ' || oid::regproc::text FROM pg_catalog.pg_proc
			WHERE pronamespace = $4::text::regnamespace AND proname = ANY ($5::text[]) AND NOT has_function_privilege(oid, 'EXECUTE'))`,
		privileges, tables, columns, quote(schema), r.functions).Scan(&missing)
	return missing, err
}
