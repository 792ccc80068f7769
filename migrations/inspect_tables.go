package migrations

import (
	"context"
	"fmt"
	"slices"
)

// tableState is one row of tablesSQL.
type tableState struct {
	Name                                        string
	Exists, Unlogged, Keyed, Identified, Hidden bool
	// Unpublishable is PostgreSQL 18's refusal of a replica identity with a
	// generated column that some publication leaves out.
	Unpublishable bool
}

// Earlier versions of PostgreSQL have no pubgencols, so it is read through JSON.
const tablesSQL = `
SELECT name, t.oid IS NOT NULL, t.relpersistence = 'u' IS TRUE, keyed,
       CASE t.relreplident WHEN 'f' THEN true WHEN 'd' THEN keyed
            ELSE EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND indisreplident) END,
       row_security_active(t.oid) IS TRUE,
       (t.relreplident = 'f' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = t.oid AND attgenerated <> '') AND EXISTS (
           SELECT FROM pg_publication p JOIN pg_publication_tables pt USING (pubname)
           WHERE pt.schemaname = $2 AND pt.tablename = name AND (p.pubupdate OR p.pubdelete)
             AND to_jsonb(p) ->> 'pubgencols' = 'n' AND EXISTS (
                 SELECT FROM pg_attribute
                 WHERE attrelid = t.oid AND attgenerated <> '' AND NOT to_jsonb(pt) -> 'attnames' @> to_jsonb(attname)))) IS TRUE
FROM unnest($1::text[]) name
LEFT JOIN pg_class t ON t.relnamespace = 'outbox'::regnamespace AND t.relname = name::name,
LATERAL (SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND indisprimary)) k (keyed)`

// tables reports whether every table exists.
func (in *inspector) tables(ctx context.Context) (complete bool, err error) {
	tables, err := collect[tableState](ctx, in, tablesSQL, in.want.tables, in.schema)
	for _, t := range tables {
		name, alter := in.schema+"."+t.Name, "ALTER TABLE outbox."+t.Name
		if !t.Exists {
			in.find(TopicTables, "the table "+name+" is missing", "restore it from a backup, and keep other migration tools out of this schema")
			continue
		}
		identity := alter + " REPLICA IDENTITY FULL;"
		if t.Keyed {
			identity = alter + " REPLICA IDENTITY DEFAULT;"
		}
		switch {
		case !t.Identified:
			in.findMendable(TopicReplication, "the table "+name+" has no replica identity, so a publication of it stops updates and deletes", identity)
		case t.Unpublishable && t.Keyed:
			in.findMendable(TopicReplication, "the table "+name+" has REPLICA IDENTITY FULL and a generated column that is not published, which stops updates", identity)
		}
		if t.Unlogged {
			in.find(TopicTables, "the table "+name+" is unlogged, so a crash empties it", in.run(alter+" SET LOGGED"))
		}
		if t.Hidden {
			in.find(TopicRights, "row-level security may hide rows of "+name+" from this role",
				"give the role BYPASSRLS, or, "+in.run(alter+" DISABLE ROW LEVEL SECURITY"))
		}
	}
	return !slices.ContainsFunc(tables, func(t tableState) bool { return !t.Exists }), err
}

// indexes leaves the fix to a person, because building an index reads its whole table.
func (in *inspector) indexes(ctx context.Context) error {
	if in.newer {
		return nil
	}
	type state struct {
		Name  string
		Valid bool
	}
	found, err := collect[state](ctx, in, `
		SELECT relname::text, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid WHERE relnamespace = 'outbox'::regnamespace`)
	if err != nil {
		return err
	}
	for _, i := range in.want.indexes {
		name := fmt.Sprintf("the index %s of %s.%s", i.name, in.schema, i.table)
		switch {
		case slices.Contains(found, state{i.name, false}):
			in.find(TopicTables, name+" is invalid", in.run("REINDEX INDEX CONCURRENTLY outbox."+i.name))
		case !slices.Contains(found, state{i.name, true}):
			in.find(TopicTables, name+" is missing", in.run(i.sql))
		}
	}
	return nil
}

const additionsSQL = `
WITH ours AS (SELECT oid, relname FROM pg_class WHERE relnamespace = 'outbox'::regnamespace AND relname = ANY ($1::text[]))
SELECT 'trigger', p.proname::text, relname::text FROM ours JOIN pg_trigger ON tgrelid = ours.oid JOIN pg_proc p ON p.oid = tgfoid
WHERE NOT tgisinternal AND NOT EXISTS (SELECT FROM unnest($2::text[]) id WHERE to_regprocedure(id) = tgfoid)
UNION ALL
SELECT 'rule', quote_ident(rulename), relname FROM ours JOIN pg_rewrite ON ev_class = ours.oid WHERE ev_enabled <> 'D'
UNION ALL
SELECT 'policy', polname, relname FROM ours JOIN pg_policy ON polrelid = ours.oid WHERE row_security_active(ours.oid)
UNION ALL
SELECT 'replica', '', '' WHERE current_setting('session_replication_role') = 'replica'`

// additions notes what the application has put on the tables.
func (in *inspector) additions(ctx context.Context) error {
	found, err := collect[struct{ Kind, Name, Table string }](ctx, in, additionsSQL, in.want.tables, in.renamed(in.want.signatures()))
	for _, a := range found {
		switch a.Kind {
		case "trigger":
			in.OwnTriggers = append(in.OwnTriggers, a.Name)
			continue
		case "rule":
			in.find(TopicTables, fmt.Sprintf("the rule %s rewrites statements on %s.%s", a.Name, in.schema, a.Table),
				"use a trigger instead, and, "+in.run("DROP RULE "+a.Name+" ON outbox."+a.Table))
		case "replica":
			in.find(TopicReplication, "this role's sessions have session_replication_role = replica, so no trigger runs in them",
				"remove that setting from the role, the database or the URL")
		}
		in.Steered = true
	}
	return err
}

func (in *inspector) sequences(ctx context.Context) error {
	var readable bool
	err := in.tx.QueryRow(ctx, `SELECT has_function_privilege(to_regprocedure($1), 'EXECUTE') IS TRUE`,
		Rename("outbox.lagging_sequences(text[])", in.schema)).Scan(&readable)
	if err != nil || !readable { // A missing function or right is reported by itself.
		return err
	}
	type lag struct {
		Sequence, Table string
		Next, Highest   int64
		Taken           bool
	}
	tables := in.want.tables
	if in.depth == Quick {
		// No index starts with the id of job_history, so finding its highest reads all of it.
		tables = []string{"messages"}
	}
	lags, err := collect[lag](ctx, in,
		`SELECT sequence_id::text, table_name, next_id, highest_id, taken FROM outbox.lagging_sequences($1::text[])`, tables)
	for _, l := range lags {
		problem := fmt.Sprintf("the sequence %s is behind: its next value is %d, and %s.%s has ids up to %d",
			l.Sequence, l.Next, in.schema, l.Table, l.Highest)
		in.findMendable(TopicSequences, problem, advanceSequences(l.Table)).Stops = l.Taken && l.Table == "messages"
	}
	return err
}
