package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// textInput is a file or standard input, as UTF-8 with no byte-order mark.
type textInput struct {
	io.ReadCloser
	name string
}

// openInput opens a path, or standard input for "-". The text comes through a
// pipe, so that an interrupt can end a read that is waiting for standard input.
func (c *cli) openInput(ctx context.Context, path string) (textInput, error) {
	source, name := io.NopCloser(c.in), "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return textInput{}, exit{2, err}
		}
		source, name = file, path
	}
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		defer source.Close()
		_, err := io.Copy(w, bom.NewReader(source))
		w.CloseWithError(err)
	}()
	return textInput{r, name}, nil
}

type inputLine struct {
	number int
	text   []byte
}

// lines yields the lines that are not blank, and ends with the first error. The
// bytes of one line are overwritten by the next.
func (in textInput) lines(longest int, tooLong string) iter.Seq2[inputLine, error] {
	return func(yield func(inputLine, error) bool) {
		scanner := bufio.NewScanner(in)
		scanner.Buffer(nil, longest)
		scanner.Split(splitLines())
		number := 1
		for ; scanner.Scan() && scanner.Err() == nil; number++ {
			// Joined files have a mark at each join, and DOS ends a file with Ctrl-Z.
			text := bytes.Trim(bom.Trim(scanner.Bytes()), " \t\x1a")
			if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
				yield(inputLine{}, &outbox.DraftError{Line: number, Rule: "this is not UTF-8 text; save the file as UTF-8"})
				return
			}
			if len(text) > 0 && !yield(inputLine{number, text}, nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(inputLine{}, &outbox.DraftError{Line: number, Rule: tooLong})
		} else if err != nil {
			yield(inputLine{}, err)
		}
	}
}

// splitLines ends a line at LF, CRLF or CR. It remembers how far it has
// searched, since a long line arrives in many small reads.
func splitLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		i := bytes.IndexAny(data[searched:], "\r\n")
		end := searched + i
		switch {
		case i < 0 && atEOF && len(data) > 0:
			searched = 0
			return len(data), data, nil
		case i < 0:
			searched = len(data)
			return 0, nil, nil
		case data[end] == '\r' && end == len(data)-1 && !atEOF:
			searched = end
			return 0, nil, nil
		}
		searched = 0
		if bytes.HasPrefix(data[end:], []byte("\r\n")) {
			return end + 2, data[:end], nil
		}
		return end + 1, data[:end], nil
	}
}
