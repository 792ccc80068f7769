package migrations

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// definition is a routine as the database has it.
type definition struct {
	Exists bool
	// Text is PostgreSQL's own rendering, which differs from the SQL that made the
	// routine, and between versions of PostgreSQL.
	Text     string
	Disabled bool
	// Stranger is the routine's owner, if that is not the owner of the tables.
	Stranger string
}

// definitionsSQL takes each routine's kind, name, and signature or relation.
const definitionsSQL = `
SELECT found.text IS NOT NULL, coalesce(found.text, ''), found.disabled IS TRUE,
       coalesce(nullif(found.owner, (SELECT relowner FROM pg_class WHERE oid = 'outbox.messages'::regclass))::regrole::text, '')
FROM unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY AS r (kind, name, target, place)
LEFT JOIN LATERAL (
    SELECT pg_get_functiondef(oid), false, proowner FROM pg_proc
    WHERE oid = CASE WHEN kind = 'FUNCTION' THEN to_regprocedure(target) END
    UNION ALL
    SELECT pg_get_viewdef(oid), false, relowner FROM pg_class
    WHERE oid = CASE WHEN kind = 'VIEW' THEN to_regclass(target) END
    UNION ALL
    SELECT pg_get_triggerdef(oid), tgenabled IN ('D', 'R'), NULL FROM pg_trigger
    WHERE tgrelid = CASE WHEN kind = 'TRIGGER' THEN to_regclass(target) END AND tgname = r.name::name
) found (text, disabled, owner) ON true
ORDER BY place`

// definitions reads every routine from a schema, in the order of in.want.routines.
func (in *inspector) definitions(ctx context.Context, schema string) ([]definition, error) {
	var kinds, names, targets []string
	for _, r := range in.want.routines {
		target := quote(schema) + "." + strings.TrimPrefix(r.target(), "outbox.")
		kinds, names = append(kinds, r.kind), append(names, r.name)
		// The types of the arguments are in the real schema, also for a copy.
		name, arguments, _ := strings.Cut(target, "(")
		targets = append(targets, name+strings.TrimSuffix("("+Rename(arguments, in.schema), "("))
	}
	return collect[definition](ctx, in, definitionsSQL, kinds, names, targets)
}

// target is a function's signature, a view's name or a trigger's table.
func (r routine) target() string { return strings.TrimPrefix(r.id, r.name+" ON ") }

func (in *inspector) routines(ctx context.Context) error {
	found, err := in.definitions(ctx, in.schema)
	if err != nil {
		return err
	}
	var copies []definition
	if in.newer {
		in.Unchecked = "the routines are of a newer release, so their text was not compared"
	} else if in.depth == Thorough {
		copies, err = in.copies(ctx)
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
			in.Unchecked = "views, triggers and short functions were compared only in part, since temporary copies failed: " + refusal.Message
		} else if err != nil {
			return err
		}
	}

	var strays []string
	var handOver strings.Builder
	for i, r := range in.want.routines {
		name := "the " + strings.ToLower(r.kind) + " " + in.shown(strings.Replace(r.id, " ON ", " on ", 1))
		switch d := found[i]; {
		case !d.Exists:
			in.findMendable(TopicRoutines, name+" is missing", executing(r.sql)+in.want.restoreRights(r))
		case d.Disabled:
			in.findMendable(TopicRoutines, name+" is disabled", executing(r.sql))
		case in.newer:
		case !r.resembles(d, in.schema) || (copies != nil && r.comparable(d) != r.comparable(copies[i])):
			in.findMendable(TopicRoutines, name+" differs from this release's", executing(r.sql))
		}
		if found[i].Stranger != "" {
			strays = append(strays, fmt.Sprintf("%s.%s (%s)", in.schema, r.name, found[i].Stranger))
			handOver.WriteString(giveToOwner(r))
		}
	}
	if len(strays) > 0 {
		in.findMendable(TopicRights, "the owner of the tables does not own "+some(strays), handOver.String()).
			Fix = "as a member of both roles, run: dispatcher migrate"
	}
	return nil
}

// resembles compares what PostgreSQL keeps word for word: a body between $$ and $$, and
// the strings in which a tool may have replaced a placeholder.
func (r routine) resembles(d definition, schema string) bool {
	text := withoutCR(d.Text)
	for _, part := range token.FindAllString(Rename(r.sql, schema), -1) {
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

// copies creates each routine as a temporary one, and reads it back. PostgreSQL keeps
// most definitions only in parsed form, so only its own rendering of the expected
// SQL can be compared with them. No table is locked against writes.
func (in *inspector) copies(ctx context.Context) ([]definition, error) {
	script := []string{"SET LOCAL check_function_bodies = off;"}
	tables := map[string]bool{}
	var triggers []string
	for _, r := range in.want.routines {
		if r.kind != trigger {
			script = append(script, strings.Replace(r.sql, "outbox.", "pg_temp.", 1))
			continue
		}
		if table := r.target(); !tables[table] {
			tables[table] = true
			script = append(script, fmt.Sprintf("CREATE TEMPORARY TABLE %s AS SELECT (NULL::%s).* WITH NO DATA;", strings.TrimPrefix(table, "outbox."), table))
		}
		// The copy runs the copied function, since only the owner may put the real one in a trigger.
		triggers = append(triggers, strings.NewReplacer("ON "+r.target(), "ON pg_temp."+strings.TrimPrefix(r.target(), "outbox."),
			"EXECUTE FUNCTION outbox.", "EXECUTE FUNCTION pg_temp.").Replace(r.sql))
	}
	err := pgx.BeginFunc(ctx, in.tx, func(savepoint pgx.Tx) error {
		_, err := savepoint.Exec(ctx, Rename(strings.Join(append(script, triggers...), "\n"), in.schema))
		return err
	})
	if err != nil {
		return nil, err
	}
	return in.definitions(ctx, "pg_temp")
}
