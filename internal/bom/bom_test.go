package bom_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
)

func wantRead(t *testing.T, file, want string) {
	t.Helper()
	// A pipe can deliver the mark in pieces.
	for _, source := range []io.Reader{strings.NewReader(file), iotest.OneByteReader(strings.NewReader(file))} {
		if got, err := io.ReadAll(bom.NewReader(source)); err != nil || string(got) != want {
			t.Errorf("%q reads as %q (%v), want %q", file, got, err, want)
		}
	}
}

func TestFileReadsTheSameInEveryEncoding(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"é🎉", "\ufeffé🎉", "\xff\xfe\xe9\x00\x3c\xd8\x89\xdf", "\xfe\xff\x00\xe9\xd8\x3c\xdf\x89"} {
		wantRead(t, file, "é🎉")
	}
	wantRead(t, "", "")
	wantRead(t, "7", "7")
	wantRead(t, "\ufeff", "")
}

// A payload or a secret with a bad byte must be refused, and not mended into other text.
func TestBadUTF8IsLeftForTheCallerToRefuse(t *testing.T) {
	t.Parallel()
	wantRead(t, "caf\xe9", "caf\xe9")
	wantRead(t, "\ufeffcaf\xe9", "caf\xe9")
}

func TestTrimTakesOnlyALeadingMark(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"": "", "\ufeff": "", "\ufeffa\ufeff": "a\ufeff", "\xff\xfea\x00": "\xff\xfea\x00"} {
		if got := bom.Trim(text); got != want || string(bom.Trim([]byte(text))) != want {
			t.Errorf("%q is trimmed to %q, want %q", text, got, want)
		}
	}
}
