package jobs

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/bom"
)

// newRecordsFile makes the empty file in which a command may write its count.
func newRecordsFile() (string, error) {
	file, err := os.CreateTemp("", "dispatcher-records-")
	if err != nil {
		return "", fmt.Errorf("creating DISPATCHER_RECORDS_FILE: %w; point TMPDIR at a writable folder", err)
	}
	return file.Name(), file.Close()
}

// readRecords reads the count that a command wrote, which is nil if it wrote none.
func readRecords(path string) (*int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(bom.NewReader(file), 256))
	text := strings.TrimSpace(string(content))
	if err != nil || text == "" {
		return nil, err
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return nil, fmt.Errorf("DISPATCHER_RECORDS_FILE holds %.40q; write one whole number, 0 or more", text)
	}
	return &n, nil
}
