package main

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

// pageWidth is where prose is wrapped. Commands never are, so that they can be copied.
const pageWidth = 100

// paragraph prints untrusted text after a lead, wrapped and indented to line up with it.
func paragraph(w io.Writer, lead, text string) {
	indent := utf8.RuneCountInString(lead)
	column := indent
	say(w, "%s", lead)
	for i, word := range strings.Fields(plain(text)) {
		width := utf8.RuneCountInString(word)
		if i > 0 && column+1+width > pageWidth {
			say(w, "\n%*s", indent, "")
			column = indent
		} else if i > 0 {
			say(w, " ")
			column++
		}
		say(w, "%s", word)
		column += width
	}
	say(w, "\n")
}

// shorten cuts text to a number of characters.
func shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

func stamp(t *time.Time) string {
	if t == nil {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// amountOf is a count with its noun, which takes an s in the plural.
func amountOf[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return count(n) + " " + noun + "s"
}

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

// suggest spells out a command, with an optional argument, for the outbox that this one looked at.
func (c *cli) suggest(command, argument string, flags ...string) string {
	if c.configPath != "" {
		flags = append(flags, "--config", c.configPath)
	}
	words := flags
	if strings.HasPrefix(argument, "-") {
		words = append(words, "--", argument)
	} else if argument != "" {
		words = append([]string{argument}, flags...)
	}
	line := "dispatcher " + command
	for _, word := range words {
		line += " " + shellWord(word)
	}
	return line
}
