package migrations

import (
	"iter"
	"strings"
)

// tokens yields, with its offset, each semicolon and whatever may contain one that
// ends nothing: a comment, a string, or a body between $$ and $$. A daemon reads every
// migration as it starts, and a regular expression is too slow for that.
func tokens(sql string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(sql); {
			token := tokenAtStart(sql[at:])
			if token != "" && !yield(at, token) {
				return
			}
			at += max(len(token), 1)
		}
	}
}

func tokenAtStart(sql string) string {
	if strings.HasPrefix(sql, ";") {
		return ";"
	}
	if strings.HasPrefix(sql, "--") {
		comment, _, _ := strings.Cut(sql, "\n")
		return comment
	}
	for _, mark := range []string{"'", "$$"} {
		if rest, opens := strings.CutPrefix(sql, mark); opens {
			if length := strings.Index(rest, mark); length >= 0 {
				return sql[:length+2*len(mark)]
			}
		}
	}
	return ""
}

// withoutLeadingComments also removes the space around them.
func withoutLeadingComments(sql string) string {
	for {
		if sql = strings.TrimLeft(sql, spaces); !strings.HasPrefix(sql, "--") {
			return sql
		}
		_, sql, _ = strings.Cut(sql, "\n")
	}
}

const spaces = " \t\n\f\r"

// inWord reports whether a byte is an ASCII letter, a digit or an underscore.
func inWord(b byte) bool {
	return b == '_' || isDigit(b) || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }
