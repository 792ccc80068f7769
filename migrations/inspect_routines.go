package migrations

import (
	"context"
	"fmt"
	"strings"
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
	differs := make([]bool, len(found))
	if in.newer {
		in.Unchecked = "the routines are of a newer release, so their text was not compared"
	} else if differs, err = in.compare(ctx, found); err != nil {
		return err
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
		case differs[i]:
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
