package migrations

import (
	"regexp"
	"slices"
	"strings"
)

// The kinds of routine.
const (
	function = "FUNCTION"
	view     = "VIEW"
	trigger  = "TRIGGER"
)

// routine is the definition of a function, view or trigger.
type routine struct {
	kind, name string
	// id tells it from every other routine: "outbox.retry(text)" for a function,
	// "outbox.attempts" for a view, "fan_out ON outbox.events" for a trigger.
	id string
	// sql is the statement, as CREATE OR REPLACE and without the comment above it.
	sql string
}

var (
	routineHead  = regexp.MustCompile(`^CREATE (?:OR REPLACE )?((FUNCTION|VIEW|TRIGGER) (?:outbox\.)?(\w+))`)
	argumentList = regexp.MustCompile(`(?s)\((.*?)\)\s+(?:RETURNS|LANGUAGE)\s`)
	// bracketed matches what may contain a comma that ends no argument.
	bracketed    = regexp.MustCompile(`\([^()]*\)|\[[^\]]+\]`)
	triggerTable = regexp.MustCompile(`\sON\s+(outbox\.\w+)`)
)

// parseRoutines returns the routines that a file defines, and its other statements.
// It knows only the SQL that this package is written in: upper-case keywords,
// -- comments, named arguments, and bodies given by RETURN or between $$ and $$.
func parseRoutines(sql string) (routines []routine, others []string) {
	for _, statement := range statements(sql) {
		if r, ok := parseRoutine(statement); ok {
			routines = append(routines, r)
		} else {
			others = append(others, statement)
		}
	}
	return routines, others
}

func statements(sql string) (all []string) {
	add := func(text string) {
		if text = withoutLeadingComments(text); text != "" {
			all = append(all, text)
		}
	}
	start := 0
	for at, token := range tokens(sql) {
		if token == ";" {
			add(sql[start : at+1])
			start = at + 1
		}
	}
	add(sql[start:])
	return all
}

func parseRoutine(statement string) (routine, bool) {
	head := routineHead.FindStringSubmatch(statement)
	if head == nil || !strings.HasSuffix(statement, ";") {
		return routine{}, false
	}
	r := routine{
		kind: head[2], name: head[3], id: "outbox." + head[3],
		sql: "CREATE OR REPLACE " + head[1] + statement[len(head[0]):],
	}
	switch r.kind {
	case function:
		arguments := argumentList.FindStringSubmatch(r.outline())
		if arguments == nil {
			return routine{}, false
		}
		r.id += "(" + inputTypes(arguments[1]) + ")"
	case trigger:
		table := triggerTable.FindStringSubmatch(r.outline())
		if table == nil {
			return routine{}, false
		}
		r.id = r.name + " ON " + table[1]
	}
	return r, true
}

// outline is the statement without its comments, strings and $$ body. What
// remains is what PostgreSQL resolves when it creates the routine.
func (r routine) outline() string {
	var kept strings.Builder
	start := 0
	for at, token := range tokens(r.sql) {
		kept.WriteString(r.sql[start:at])
		start = at + len(token)
	}
	return kept.String() + r.sql[start:]
}

// inputTypes reduces "key text, OUT n integer, most integer DEFAULT 1" to "text, integer".
func inputTypes(arguments string) string {
	var types []string
	for argument := range strings.SplitSeq(bracketed.ReplaceAllString(arguments, ""), ",") {
		argument, _, _ = strings.Cut(argument, " DEFAULT")
		words := strings.Fields(argument)
		if len(words) < 2 || words[0] == "OUT" {
			continue
		}
		if slices.Contains([]string{"IN", "INOUT", "VARIADIC"}, words[0]) {
			words = words[1:]
		}
		types = append(types, strings.Join(words[1:], " "))
	}
	return strings.Join(types, ", ")
}

// callable reports whether a role needs the right to execute the routine.
// PostgreSQL runs a trigger's function without asking.
func (r routine) callable() bool {
	return r.kind == function && !strings.Contains(r.outline(), "RETURNS trigger")
}

// routinesAfter returns the definition of each routine that the migrations leave, by id.
func routinesAfter(all []migration) map[string]routine {
	byID := map[string]routine{}
	for _, m := range all {
		routines, _ := parseRoutines(m.sql)
		for _, r := range routines {
			byID[r.id] = r
		}
	}
	return byID
}
