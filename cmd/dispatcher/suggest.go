package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

var bareWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// shellWord quotes text so that a shell passes it on unchanged and a terminal shows it safely.
func shellWord(text string) string {
	if bareWord.MatchString(text) {
		return text
	}
	if plain(text) == text {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var b strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '\'' || c == '\\' {
			say(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return fmt.Sprintf("$'%s'", &b)
}

// spell writes a suggested command for a shell. It passes --config on, so that
// the command reaches the same outbox as this one.
func (c *cli) spell(command ops.Command) string {
	words := slices.Clone(command.Flags)
	if c.configPath != "" {
		words = append(words, "--config", c.configPath)
	}
	if strings.HasPrefix(command.Argument, "-") {
		words = append(words, "--", command.Argument)
	} else if command.Argument != "" {
		words = slices.Insert(words, 0, command.Argument)
	}
	line := "dispatcher " + command.Name
	for _, word := range words {
		line += " " + shellWord(word)
	}
	return line
}
