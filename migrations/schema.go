package migrations

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
)

// maxNameLength is where PostgreSQL would silently cut a name.
const maxNameLength = 63

var schemaName = regexp.MustCompile(`^[a-z0-9_]+$`)

// CheckSchemaName reports why name cannot serve as the schema, or nil.
func CheckSchemaName(name string) error {
	switch {
	case len(name) > maxNameLength:
		return fmt.Errorf("schema name is %d bytes long; use at most %d", len(name), maxNameLength)
	case !schemaName.MatchString(name):
		return fmt.Errorf("schema name %q is not valid; use lower-case letters, digits and underscores, such as outbox", name)
	case strings.HasPrefix(name, "pg_") || name == "information_schema":
		return fmt.Errorf("schema name %q is reserved by PostgreSQL; choose another, such as outbox", name)
	}
	return nil
}

// Rename rewrites SQL written for the schema outbox so that it uses schema,
// which must have passed CheckSchemaName. It replaces the qualifier "outbox."
// and the literal 'outbox'::regnamespace.
func Rename(sql, schema string) string {
	quoted := pgx.Identifier{schema}.Sanitize()
	parts := strings.Split(sql, "outbox.")
	var out strings.Builder
	out.Grow(len(sql) + len(parts)*len(quoted))
	out.WriteString(parts[0])
	for i, after := range parts[1:] {
		endsLongerName := parts[i] != "" && inWord(parts[i][len(parts[i])-1])
		endsSentence := after == "" || strings.Contains(spaces, after[:1])
		if endsLongerName || endsSentence {
			out.WriteString("outbox")
		} else {
			out.WriteString(quoted)
		}
		out.WriteByte('.')
		out.WriteString(after)
	}
	return strings.ReplaceAll(out.String(), "'outbox'::regnamespace", "'"+quoted+"'::regnamespace")
}
