package secret

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
)

const (
	maxFileSize = 64 << 10
	rereadAfter = time.Second
)

// FromFile returns the credential in a file, without a byte-order mark or white
// space around it. Reveal reads the file again at most once a second, so that it
// can be rotated without a restart, and keeps the last good text while the file
// is unreadable or empty. Errors leave out the path: where one is expected, people
// sometimes put the credential itself.
func FromFile(path string) (Value, error) {
	text, err := readFile(path)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = fmt.Errorf("cannot read the file: %w", pathErr.Err)
		}
		return Value{}, err
	}
	if !isRegular(path) {
		// A pipe can be read only once.
		return New(text), nil
	}
	f := &file{path: path, opened: time.Now()}
	f.text.Store(&text)
	return Value{f.current}, nil
}

type file struct {
	path   string
	opened time.Time
	// lastRead is nanoseconds since opened, so that setting the clock cannot affect it.
	lastRead atomic.Int64
	text     atomic.Pointer[string]
}

// current takes no lock: one caller reads the file while the rest use the old text.
func (f *file) current() string {
	now, last := int64(time.Since(f.opened)), f.lastRead.Load()
	if now-last >= int64(rereadAfter) && f.lastRead.CompareAndSwap(last, now) {
		if text, err := readFile(f.path); err == nil {
			f.text.Store(&text)
		}
	}
	return *f.text.Load()
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func readFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileSize {
		return "", fmt.Errorf("the file is larger than %d KiB, too large for a secret", maxFileSize>>10)
	}
	if data, err = io.ReadAll(bom.NewReader(bytes.NewReader(data))); err != nil {
		return "", err
	}
	text := string(bytes.TrimSpace(data))
	switch {
	case text == "":
		return "", errors.New("the file is empty")
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", errors.New("the file holds more than one line of text")
	}
	return text, nil
}
