package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// say prints, and ignores the error: writing to a closed pipe ends the process with SIGPIPE.
func say(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }

func unsafeRune(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// plain makes text from rows, replies or files safe for a terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		if unsafeRune(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// plainLines is plain for text that may have several lines.
func plainLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = plain(line)
	}
	return strings.Join(lines, "\n")
}

// printJSON writes a value for scripts. It escapes the control characters that
// JSON allows raw, since it may be read on a terminal too.
func printJSON[T any](w io.Writer, value T) error {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r != '\n' && unsafeRune(r) {
			say(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}

// table aligns rows of text.
type table struct{ w *tabwriter.Writer }

func newTable(w io.Writer, header ...string) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

// row adds a line, with a dash for each empty cell.
func (t table) row(cells ...string) {
	for i, cell := range cells {
		if cells[i] = plain(cell); cell == "" {
			cells[i] = "-"
		}
	}
	say(t.w, "%s\n", strings.Join(cells, "\t"))
}

func (t table) flush() error { return t.w.Flush() }

func count[N int | int64](n N) string { return fmt.Sprint(n) }

// age is a number of seconds for people, or empty for none.
func age(seconds float64) string {
	if seconds <= 0 {
		return ""
	}
	return duration.Format(max(time.Duration(seconds)*time.Second, time.Second))
}

// progress keeps one line up to date on a terminal, and is silent elsewhere.
type progress struct {
	w    io.Writer
	last time.Time
}

func (c *cli) progress() *progress {
	if f, ok := c.err.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return &progress{w: f}
	}
	return &progress{w: io.Discard}
}

func (p *progress) show(format string, args ...any) {
	if time.Since(p.last) > 100*time.Millisecond {
		p.last = time.Now()
		say(p.w, "\r\x1b[K%s", plain(fmt.Sprintf(format, args...)))
	}
}

func (p *progress) clear() { say(p.w, "\r\x1b[K") }
