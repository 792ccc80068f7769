// Command generate rewrites the unreleased migration. Run it as
// "go generate ./migrations".
package main

import (
	"fmt"
	"os"

	"github.com/outbox-dispatcher/dispatcher/migrations"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	name, sql, err := migrations.Generate(os.DirFS("."))
	if err != nil {
		return err
	}
	if sql == "" {
		return os.RemoveAll(name)
	}
	return os.WriteFile(name, []byte(sql), 0o644)
}
