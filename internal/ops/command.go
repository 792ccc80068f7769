package ops

import (
	"fmt"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Command is a command line to suggest, such as "endpoint test" with an id. It is
// in parts, because whoever prints it must quote them.
type Command struct {
	Name, Argument string
	Flags          []string
	// Lead, if set, introduces the command where its name alone would mislead.
	Lead string
}

func command(name, argument string, flags ...string) Command {
	return Command{Name: name, Argument: argument, Flags: flags}
}

func listCommand(destination string, state dedupe.State) Command {
	return command("list", "", "--state", string(state), "--destination", destination)
}

// JoinPresent joins the parts that are not empty.
func JoinPresent(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// CountOf is a count with its noun, which takes an s in the plural.
func CountOf[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
