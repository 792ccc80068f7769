package migrations

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// hazard is a character that some migration tool would not pass on as it is.
type hazard struct {
	char byte
	name string
	// where matches the character in its dangerous places. Its two groups are
	// the text before and after it.
	where *regexp.Regexp
}

var hazards = []hazard{
	{'?', "question", regexp.MustCompile(`()\?()`)},     // Knex, JDBC, Rails
	{'%', "percent", regexp.MustCompile(`()%()`)},       // psycopg, Django, Rails
	{':', "colon", regexp.MustCompile(`([^:]):(\w)`)},   // SQLAlchemy, Rails, Sequelize; a cast is safe
	{'$', "dollar", regexp.MustCompile(`()\$([0-9{])`)}, // drivers, Flyway, Liquibase, JavaScript's templates
	{'\\', "backslash", regexp.MustCompile(`()\\()`)},   // any string that the script is pasted into
	{'`', "backtick", regexp.MustCompile("()`()")},      // JavaScript's templates, Go's raw strings
	{'@', "at", regexp.MustCompile(`()@([A-Za-z_])`)},   // Npgsql, GORM
}

func hazardous(text string) bool {
	return slices.ContainsFunc(hazards, func(h hazard) bool { return h.where.MatchString(text) })
}

// literal is an SQL expression whose value is the text. It spells out each hazard,
// as in <question>, and has PostgreSQL put the character back. So no tool finds a
// placeholder in it, and a person can still read it.
func literal(text string) string {
	var before, after string
	for _, h := range hazards {
		if !h.where.MatchString(text) {
			continue
		}
		marker := "<" + h.name + ">"
		for strings.Contains(text, marker) {
			marker = strings.TrimSuffix(marker, ">") + "_>"
		}
		// Matches can overlap, as in a:b:c.
		for h.where.MatchString(text) {
			text = h.where.ReplaceAllString(text, "${1}"+marker+"${2}")
		}
		before += "pg_catalog.replace("
		after = fmt.Sprintf(", '%s', pg_catalog.chr(%d))", marker, h.char) + after
	}
	return before + "$migration_file$" + text + "$migration_file$" + after
}

// executing is PL/pgSQL that runs the statements.
func executing(statements string) string {
	return "\nEXECUTE " + literal("\n"+strings.TrimSpace(statements)+"\n") + ";"
}
