package migrations

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// compare reports which of the routines that were found differ from the expected ones.
func (in *inspector) compare(ctx context.Context, found []definition) ([]bool, error) {
	if in.depth == Thorough {
		differs, err := in.compareWithCopies(ctx, found)
		refusal, refused := errors.AsType[*pgconn.PgError](err)
		if !refused {
			return differs, err
		}
		in.Unchecked = "views, triggers and short functions were compared only in part, since temporary copies failed: " + refusal.Message
	}
	differs := make([]bool, len(found))
	for i, r := range in.want.routines {
		differs[i] = !r.resembles(found[i], in.schema)
	}
	return differs, nil
}

// compareWithCopies creates each routine as a temporary one. PostgreSQL keeps most
// definitions only in parsed form, so only its own rendering of the expected SQL
// can be compared with them. No table is locked against writes.
//
// A dump holds such renderings, and a restored one may render differently again.
// So a routine may also equal a copy that was made from a copy.
func (in *inspector) compareWithCopies(ctx context.Context, found []definition) ([]bool, error) {
	copies, err := in.copy(ctx, Rename(in.want.copySQL(), in.schema))
	if err != nil {
		return nil, err
	}
	differs, restore := make([]bool, len(found)), ""
	for i, r := range in.want.routines {
		if differs[i] = r.comparable(found[i]) != r.comparable(copies[i]); differs[i] {
			restore += r.restoreSQL("pg_temp", copies[i])
		}
	}
	if !slices.Contains(differs, true) {
		return differs, nil
	}
	if copies, err = in.copy(ctx, restore); err != nil {
		return nil, err
	}
	for i, r := range in.want.routines {
		differs[i] = differs[i] && r.comparable(found[i]) != r.comparable(copies[i])
	}
	return differs, nil
}

// copy runs SQL that makes temporary routines, and reads them back.
func (in *inspector) copy(ctx context.Context, sql string) ([]definition, error) {
	err := pgx.BeginFunc(ctx, in.tx, func(savepoint pgx.Tx) error {
		_, err := savepoint.Exec(ctx, "SET LOCAL check_function_bodies = off;\n"+sql)
		return err
	})
	if err != nil {
		return nil, err
	}
	return in.definitions(ctx, "pg_temp")
}

// copySQL creates every routine in pg_temp, and an empty table for each that has triggers.
func (e expectation) copySQL() string {
	var script, triggers []string
	for _, r := range e.routines {
		if r.kind != trigger {
			script = append(script, strings.Replace(r.sql, "outbox.", "pg_temp.", 1))
			continue
		}
		table := strings.TrimPrefix(r.target(), "outbox.")
		if create := fmt.Sprintf("CREATE TABLE pg_temp.%s AS SELECT (NULL::outbox.%[1]s).* WITH NO DATA;", table); !slices.Contains(script, create) {
			script = append(script, create)
		}
		// The copy runs the copied function, since only the owner may put the real one in a trigger.
		triggers = append(triggers, strings.NewReplacer("ON outbox."+table, "ON pg_temp."+table, "FUNCTION outbox.", "FUNCTION pg_temp.").Replace(r.sql))
	}
	return strings.Join(append(script, triggers...), "\n")
}

// restoreSQL creates a routine again from its rendering, as a restore would.
func (r routine) restoreSQL(schema string, d definition) string {
	switch r.kind {
	case view:
		return fmt.Sprintf("CREATE OR REPLACE VIEW %s.%s AS %s\n", quote(schema), r.name, d.Text)
	case trigger:
		return strings.Replace(d.Text, "CREATE", "CREATE OR REPLACE", 1) + ";\n"
	}
	return d.Text + ";\n"
}

// resembles compares what PostgreSQL keeps word for word: a body between $$ and $$, and
// the strings in which a tool may have replaced a placeholder.
func (r routine) resembles(d definition, schema string) bool {
	text := withoutCR(d.Text)
	for _, part := range tokens(Rename(r.sql, schema)) {
		body, quoted := strings.CutPrefix(part, "$$")
		switch {
		case quoted && !strings.Contains(text, "$"+strings.TrimSuffix(body, "$")):
			return false
		case part[0] == '\'' && strings.Contains(part, "?") && !strings.Contains(text, part):
			return false
		}
	}
	return true
}

// withoutCR undoes what a checkout on Windows does to the printed script.
func withoutCR(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

var schemaOfTrigger = regexp.MustCompile(`( ON | FUNCTION )[^\s.]+\.`)

// comparable is a definition without the words in which a temporary copy must differ.
func (r routine) comparable(d definition) string {
	text := withoutCR(d.Text)
	switch r.kind {
	case function:
		_, text, _ = strings.Cut(text, "(")
	case trigger:
		text = schemaOfTrigger.ReplaceAllString(text, "$1")
	}
	return text
}
