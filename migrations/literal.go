package migrations

import (
	"fmt"
	"slices"
	"strings"
)

// hazard is a character that some migration tool would not pass on as it is.
type hazard struct {
	char byte
	name string
	// where reports whether it is dangerous between two bytes. Past either end of the text, that is 0.
	where func(before, after byte) bool
}

var hazards = []hazard{
	{'?', "question", anywhere}, // Knex, JDBC, Rails
	{'%', "percent", anywhere},  // psycopg, Django, Rails
	// SQLAlchemy, Rails, Sequelize; a cast is safe
	{':', "colon", func(before, after byte) bool { return before != ':' && inWord(after) }},
	// drivers, Flyway, Liquibase, JavaScript's templates
	{'$', "dollar", func(_, after byte) bool { return isDigit(after) || after == '{' }},
	{'\\', "backslash", anywhere}, // any string that the script is pasted into
	{'`', "backtick", anywhere},   // JavaScript's templates, Go's raw strings
	// Npgsql, GORM
	{'@', "at", func(_, after byte) bool { return inWord(after) && !isDigit(after) }},
}

func anywhere(_, _ byte) bool { return true }

// split cuts the text at each place where the character is dangerous.
func (h hazard) split(text string) (parts []string) {
	padded, start := "\x00"+text+"\x00", 0
	for i := range len(text) {
		if text[i] == h.char && h.where(padded[i], padded[i+2]) {
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}

func hazardous(text string) bool {
	return slices.ContainsFunc(hazards, func(h hazard) bool { return len(h.split(text)) > 1 })
}

// literal is an SQL expression whose value is the text. It spells out each hazard,
// as in <question>, and has PostgreSQL put the character back. So no tool finds a
// placeholder in it, and a person can still read it.
func literal(text string) string {
	var before, after string
	for _, h := range hazards {
		parts := h.split(text)
		if len(parts) == 1 {
			continue
		}
		marker := "<" + h.name + ">"
		for strings.Contains(text, marker) {
			marker = strings.TrimSuffix(marker, ">") + "_>"
		}
		text = strings.Join(parts, marker)
		before += "pg_catalog.replace("
		after = fmt.Sprintf(", '%s', pg_catalog.chr(%d))", marker, h.char) + after
	}
	return before + "$migration_file$" + text + "$migration_file$" + after
}

// executing is PL/pgSQL that runs the statements.
func executing(statements string) string {
	return "\nEXECUTE " + literal("\n"+strings.TrimSpace(statements)+"\n") + ";"
}
