// Package migrations embeds the numbered SQL files that define the schema, and
// applies or prints them. The files write every object as outbox.name; Rename
// moves them to the configured schema.
package migrations

import (
	"embed"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
)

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
func load(fsys fs.FS) ([]migration, error) {
	names, err := fs.Glob(fsys, "*.sql")
	if err != nil {
		return nil, err
	}
	all := make([]migration, len(names))
	for i, name := range names {
		prefix, _, _ := strings.Cut(name, "_")
		version, err := strconv.ParseInt(prefix, 10, 64)
		if err != nil || version != int64(i+1) {
			return nil, fmt.Errorf("migration %s is out of sequence: its name must start with %03d_", name, i+1)
		}
		content, err := fs.ReadFile(fsys, name)
		if err != nil {
			return nil, err
		}
		all[i] = migration{version: version, name: name, sql: string(content)}
	}
	return all, nil
}
