package migrations

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Grant gives a database role what one kind of client needs, and no more.
type Grant struct{ Kind, Role string }

// ParseGrant reads KIND=ROLE.
func ParseGrant(text string) (Grant, error) {
	kind, role, _ := strings.Cut(text, "=")
	g := Grant{strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(role)}
	switch {
	case g.Role == "" || !slices.Contains(kinds, g.Kind):
		return g, errors.New("write producer=ROLE, receiver=ROLE or dispatcher=ROLE")
	case strings.EqualFold(g.Role, "public"):
		return g, errors.New("nothing is granted to PUBLIC; name a role")
	case len(g.Role) > maxNameLength || strings.ContainsAny(g.Role, "$\x00"):
		return g, errors.New("the role's name must be at most 63 bytes, with no $ in it")
	}
	return g, nil
}

// SQL is one statement that makes the grant. It can be run again.
func (g Grant) SQL(schema string) string {
	role := quote(g.Role)
	statements := []string{fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", quote(schema), role)}
	for _, clause := range latest().rights[g.Kind].clauses() {
		statements = append(statements, fmt.Sprintf("GRANT %s TO %s;", Rename(clause, schema), role))
	}
	return block(lock(schema), executing(strings.Join(statements, "\n")))
}

// extendGrantsSQL makes some grants to each role that was itself granted all of
// some functions. Grantee 0 is PUBLIC.
const extendGrantsSQL = `
DECLARE
    earlier regprocedure[] := ARRAY[
        '%s'];
    client  regrole;
BEGIN
    FOR client IN
        SELECT acl.grantee FROM pg_catalog.pg_proc p, pg_catalog.aclexplode(p.proacl) acl
        WHERE p.oid = ANY (earlier) AND acl.grantee <> 0
        GROUP BY acl.grantee HAVING count(DISTINCT p.oid) = cardinality(earlier)
    LOOP%s
    END LOOP;
END;`

// extendGrants returns PL/pgSQL that hands the rights which the last of the
// migrations adds to the roles that were granted earlier. It runs in that
// migration's transaction, because a running daemon's next call may already
// reach a new function.
//
// A role counts as a kind of client if it may call all of that kind's earlier
// functions. It gets only the new rights, so one that was revoked stays revoked.
func extendGrants(all []migration, schema string) string {
	if len(all) <= firstRelease {
		return ""
	}
	before, after := rightsAfter(all[:len(all)-1]), rightsAfter(all)
	var out strings.Builder
	for _, kind := range kinds {
		var grants strings.Builder
		earlier := before[kind].clauses()
		for _, clause := range after[kind].clauses() {
			if !slices.Contains(earlier, clause) {
				fmt.Fprintf(&grants, "\n        EXECUTE 'GRANT %s TO ' || client::text;", clause)
			}
		}
		if grants.Len() > 0 {
			fmt.Fprintf(&out, extendGrantsSQL, strings.Join(before[kind].functions, "',\n        '"), grants.String())
		}
	}
	return Rename(out.String(), schema)
}

// Missing lists the rights of a kind that the current user lacks.
func Missing(ctx context.Context, db Querier, schema, kind string) (missing []string, err error) {
	r := latest().rights[kind]
	var privileges, tables, columns []string
	for _, t := range r.tables {
		for privilege := range strings.SplitSeq(t.privileges, ", ") {
			for column := range strings.SplitSeq(t.columns, ", ") {
				privileges, tables, columns = append(privileges, privilege), append(tables, quote(schema)+"."+t.table), append(columns, column)
			}
		}
	}
	functions := make([]string, len(r.functions))
	for i, signature := range r.functions {
		functions[i] = Rename(signature, schema)
	}
	err = db.QueryRow(ctx, `
		SELECT ARRAY(
			SELECT DISTINCT privilege || ' on ' || name::regclass::text
			FROM unnest($1::text[], $2::text[], $3::text[]) r (privilege, name, col)
			WHERE NOT CASE WHEN col = '' THEN has_table_privilege(name, privilege) ELSE has_column_privilege(name, col, privilege) END
			UNION ALL
			SELECT 'EXECUTE on ' || oid::regproc::text FROM pg_catalog.pg_proc
			WHERE oid = ANY ($4::text[]::regprocedure[]) AND NOT has_function_privilege(oid, 'EXECUTE'))`,
		privileges, tables, columns, functions).Scan(&missing)
	if hasCode(err, undefinedFunction) || hasCode(err, undefinedTable) {
		err = fmt.Errorf("%w; dispatcher migrate creates a missing function or view again, and dispatcher check names all that is missing", err)
	}
	return missing, err
}
