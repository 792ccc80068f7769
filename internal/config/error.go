package config

import (
	"fmt"
	"strings"
)

// maxShown keeps the first problems of a hopeless file on the screen.
const maxShown = 10

// Error lists what is wrong with a configuration, in the order of the file.
type Error struct {
	Problems []Problem
}

// Problem is one mistake. It never quotes a value, since any value can be a
// secret in the wrong place.
type Problem struct {
	// File is empty for a variable of the environment. Line is 0 when the problem
	// is not on any one line.
	File string
	Line int
	// Setting is a path such as "database.url", or a variable's name.
	Setting string
	// Message gives the cause and the fix.
	Message string
}

// Error returns one line for each problem.
func (e *Error) Error() string {
	var lines []string
	for i, p := range e.Problems {
		if i == maxShown {
			lines = append(lines, fmt.Sprintf("and %d more", len(e.Problems)-i))
			break
		}
		lines = append(lines, p.String())
	}
	return strings.Join(lines, "\n")
}

// String returns "file:line: setting: message", less the parts that are unknown.
func (p Problem) String() string {
	var parts []string
	switch {
	case p.Line > 0:
		parts = append(parts, fmt.Sprintf("%s:%d", p.File, p.Line))
	case p.File != "":
		parts = append(parts, p.File)
	}
	if p.Setting != "" {
		parts = append(parts, p.Setting)
	}
	return strings.Join(append(parts, p.Message), ": ")
}
