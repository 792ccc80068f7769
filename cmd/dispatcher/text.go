package main

import (
	"io"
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
