package migrations

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// expectation is what a list of migrations leaves, read from their SQL.
type expectation struct {
	version int64
	tables  []string
	indexes []index
	// routines are in an order in which they can be created.
	routines []routine
	rights   map[string]rights
}

// index is an index, or a constraint that has one.
type index struct {
	name, table string
	// sql builds it again.
	sql string
}

var latest = sync.OnceValue(func() expectation { return expectationAfter(embedded()) })

var (
	tableHead   = regexp.MustCompile(`^CREATE TABLE outbox\.(\w+)`)
	indexHead   = regexp.MustCompile(`^CREATE (?:UNIQUE )?INDEX (\w+)\s+ON outbox\.(\w+)`)
	tableKey    = regexp.MustCompile(`,\s*(PRIMARY KEY|UNIQUE) \(([^)]+)\)`)
	columnKey   = regexp.MustCompile(`[(,]\s*(\w+)\s[^,(]*?\s(PRIMARY KEY|UNIQUE)\b`)
	lineComment = regexp.MustCompile(`--[^\n]*`)
)

func expectationAfter(all []migration) expectation {
	e := expectation{version: int64(len(all)), rights: rightsAfter(all)}
	// The version table is made before the first migration.
	e.tables = []string{"migrations"}
	for _, m := range all {
		_, others := parseRoutines(m.sql)
		for _, statement := range others {
			e.add(strings.Join(strings.Fields(lineComment.ReplaceAllString(statement, "")), " "))
		}
	}
	byID := routinesAfter(all)
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		e.routines = append(e.routines, byID[id])
	}
	e.routines = inCreationOrder(e.routines)
	return e
}

// add notes the table or index that a statement creates, if any.
func (e *expectation) add(statement string) {
	if head := indexHead.FindStringSubmatch(statement); head != nil {
		e.indexes = append(e.indexes, index{head[1], head[2], strings.Replace(statement, "INDEX", "INDEX CONCURRENTLY", 1)})
	}
	head := tableHead.FindStringSubmatch(statement)
	if head == nil {
		return
	}
	e.tables = append(e.tables, head[1])
	for _, key := range tableKey.FindAllStringSubmatch(statement, -1) {
		e.indexes = append(e.indexes, keyIndex(head[1], key[1], key[2]))
	}
	for _, key := range columnKey.FindAllStringSubmatch(statement, -1) {
		e.indexes = append(e.indexes, keyIndex(head[1], key[2], key[1]))
	}
}

// keyIndex has the name that PostgreSQL gives to a primary key or a unique constraint.
func keyIndex(table, kind, columns string) index {
	name := table + "_pkey"
	if kind == "UNIQUE" {
		name = table + "_" + strings.ReplaceAll(columns, ", ", "_") + "_key"
	}
	return index{name, table, fmt.Sprintf("ALTER TABLE outbox.%s ADD CONSTRAINT %s %s (%s);", table, name, kind, columns)}
}

// signatures returns the id of every function.
func (e expectation) signatures() (all []string) {
	for _, r := range e.routines {
		if r.kind == function {
			all = append(all, r.id)
		}
	}
	return all
}

// relations returns the name of every table and view.
func (e expectation) relations() []string {
	all := slices.Clone(e.tables)
	for _, r := range e.routines {
		if r.kind == view {
			all = append(all, r.name)
		}
	}
	return all
}
