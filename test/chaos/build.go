//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// edit changes a copy of a source file. The compiler reads the copy through an
// overlay, so the product has no switch that turns a safeguard off.
type edit struct{ file, old, replacement string }

const (
	windowEnd  = "func (p Policy) WindowEnd(r Row) time.Time {"
	doubtLimit = "func (p Policy) DoubtLimit() time.Duration {"
	troubles   = "func (w *Watchdog) Troubles() []outbox.Trouble {"
	stableKey  = "dedupe.WireKey(req.Key)"
	freshKey   = "dedupe.FreshKey()"
)

var sabotages = map[string][]edit{
	// With no end to the window, every retry is sent without a look. The limit on
	// doubt goes too: it would make an email unknown before its key expired.
	"look": {
		{"internal/dedupe/rule.go", windowEnd, windowEnd + " return time.Time{};"},
		{"internal/dedupe/rule.go", doubtLimit, doubtLimit + " return time.Hour;"},
	},
	"watchdog": {{"internal/watchdog/watchdog.go", troubles, troubles + " return nil;"}},
	"key": {
		{"internal/dedupe/wire.go", "\nimport (", "\nimport (\n\"crypto/rand\""},
		{"internal/dedupe/wire.go", "\n// WireKey ", "\nfunc FreshKey() string { return rand.Text() }\n// WireKey "},
		{"internal/senders/email/email.go", stableKey, freshKey},
		{"internal/senders/stripe/send.go", stableKey, freshKey},
	},
}

// build compiles the dispatcher into dir, and returns its path.
func build(ctx context.Context, dir string, edits []edit) (string, error) {
	out, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the source; run this inside the repository: %w", err)
	}
	root := strings.TrimSpace(string(out))
	overlay, err := writeOverlay(root, dir, edits)
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "dispatcher")
	compile := exec.CommandContext(ctx, "go", "build", "-overlay", overlay, "-o", binary, "./cmd/dispatcher")
	compile.Dir = root
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the dispatcher: %w\n%s", err, out)
	}
	return binary, nil
}

func writeOverlay(root, dir string, edits []edit) (string, error) {
	copies := map[string]string{}
	for i, e := range edits {
		original := filepath.Join(root, e.file)
		from, edited := copies[original]
		if !edited {
			from = original
		}
		source, err := os.ReadFile(from)
		if err != nil {
			return "", err
		}
		if n := strings.Count(string(source), e.old); n != 1 {
			return "", fmt.Errorf("%s has %q %d times, not once; update the sabotage in test/chaos/build.go", e.file, e.old, n)
		}
		copies[original] = filepath.Join(dir, fmt.Sprintf("sabotage-%d.go", i))
		if err := os.WriteFile(copies[original], []byte(strings.Replace(string(source), e.old, e.replacement, 1)), 0o600); err != nil {
			return "", err
		}
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{copies})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, text, 0o600)
}
