// Package migrations embeds the numbered SQL files that define the schema, and
// applies or prints them. The files write every object as outbox.name; Rename
// moves them to the configured schema.
//
// Nobody edits a numbered file. Functions, views and triggers are edited in
// routines/, and new tables, columns and types go in unreleased/. From those,
// "go generate ./migrations" rewrites the one migration that is not yet released.
package migrations

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"sync"
)

// Released is the last migration that has been released, and so can never change.
// A release raises it to Latest and deletes the SQL files in unreleased/.
const Released = 13

//go:embed *.sql
var files embed.FS

// migration is one SQL file. It runs whole, in one transaction.
type migration struct {
	version int64
	name    string
	sql     string
}

var embedded = sync.OnceValue(func() []migration {
	all, err := load(files)
	if err != nil {
		panic(err) // a fault of the build, which any test of this package finds
	}
	return all
})

// Latest is the schema version that this build expects.
func Latest() int64 { return int64(len(embedded())) }

// load insists on consecutive numbers, so that one version describes a schema.
func load(folder fs.FS) (all []migration, err error) {
	err = eachFile(folder, "*.sql", func(name, sql string) error {
		version := int64(len(all) + 1)
		if prefix := fmt.Sprintf("%03d_", version); !strings.HasPrefix(name, prefix) {
			return fmt.Errorf("migration %s is out of sequence: its name must start with %s", name, prefix)
		}
		all = append(all, migration{version: version, name: name, sql: sql})
		return nil
	})
	return all, err
}

// eachFile visits the files that match a pattern, in order of name.
func eachFile(folder fs.FS, pattern string, visit func(name, sql string) error) error {
	names, err := fs.Glob(folder, pattern)
	if err != nil {
		return err
	}
	for _, name := range names {
		content, err := fs.ReadFile(folder, name)
		if err != nil {
			return err
		}
		if err := visit(name, string(content)); err != nil {
			return err
		}
	}
	return nil
}
