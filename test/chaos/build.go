//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/test/release"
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
	batchKey   = "senders.Request{Key: b.Key,"

	confirmPath      = `post(intentsPath + "/" + r.Intent + "/confirm")`
	confirmReady     = "return f.ready(body)"
	createParameters = `body.Set("amount", fmt.Sprint(f.intent.Amount)); body.Set("currency", f.intent.Currency); ` +
		`body.Set("customer", f.intent.Customer); body.Set("metadata[billing_key]", f.key); body.Set("confirm", "true"); `
	listRefunds = "(all []ListedRefund, _ *ReadError) {"
	objects     = "IF asked.reason IS NOT NULL THEN"

	generated = "migrations/014_generated.sql"
	doubtLost = "PERFORM outbox.doubt_copies(added);"
	awaitMark = "sourced   boolean := "
)

// sabotage turns a safeguard off. The judge must then find each offence that it causes.
type sabotage struct {
	causes []offence
	edits  []edit
	// without lists the faults that would hide the offences.
	without []kind
	// brief, if set, is the length of a run that needs no scheduled fault.
	brief time.Duration
	// source marks one for the run with -source.
	source bool
	// restoreAt, if set, says what the restore must lose.
	restoreAt func(loss) bool
}

var sabotages = map[string]sabotage{
	// With no end to the window, every retry is sent without a look. The limit on
	// doubt goes too: it would make an email unknown before its key expired. A released
	// daemon and a recovery both make looks, which could settle the messages that should repeat.
	"look": {causes: []offence{duplicateEmail, duplicateCharge}, without: []kind{releasedDaemon, restore}, edits: []edit{
		{"internal/dedupe/rule.go", windowEnd, windowEnd + " return time.Time{};"},
		{"internal/dedupe/rule.go", doubtLimit, doubtLimit + " return time.Hour;"},
	}},
	"watchdog": {causes: []offence{stuckUnseen}, edits: []edit{{"internal/watchdog/watchdog.go", troubles, troubles + " return nil;"}}},
	"key": {causes: []offence{duplicateEmail, duplicateCharge}, edits: []edit{
		{"internal/dedupe/wire.go", "\nimport (", "\nimport (\n\"crypto/rand\""},
		{"internal/dedupe/wire.go", "\n// WireKey ", "\nfunc FreshKey() string { return rand.Text() }\n// WireKey "},
		{"internal/senders/email/email.go", stableKey, freshKey},
		{"internal/senders/stripe/send.go", stableKey, freshKey},
	}},
	// A batch whose reply was lost is sent again with the same bytes, but under a key of its own each time.
	"batch": {causes: []offence{duplicateEmail, brokenBatch}, brief: 10 * time.Second, edits: []edit{
		{"internal/dispatch/batch_send.go", batchKey, `senders.Request{Key: fmt.Sprint(b.Key, "-", began.UnixNano()),`},
	}},
	// A retry still reads the charge's intent first, and has its own stable key. Then it creates another intent.
	"intent": {causes: []offence{paidTwice}, edits: []edit{
		{"internal/senders/stripe/follow_send.go", confirmPath, "post(intentsPath)"},
		{"internal/senders/stripe/retry.go", confirmReady, createParameters + confirmReady},
	}},
	"refunds": {causes: []offence{duplicateRefund}, edits: []edit{{"internal/senders/stripe/refund.go", listRefunds, listRefunds + " return nil, nil;"}}},
	"limits":  {causes: []offence{overLimit, paidTwice}, edits: []edit{{generated, objects, "IF false THEN"}}},

	// Only emails repeat. A charge's key window runs from its created_at, so it is still looked up.
	"doubt": {source: true, causes: []offence{duplicateEmail}, edits: []edit{{generated, doubtLost, "NULL;"}}},
	// Its rows are often finished by the time that they are marked, so a restore could wait long for unfinished ones.
	"mark": {source: true, restoreAt: loss.hasUnmarked, causes: []offence{duplicateEmail}, edits: []edit{{generated, awaitMark, awaitMark + "false AND "}}},
}

func sabotageNames(source bool) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(sabotages)), func(name string) bool { return sabotages[name].source != source })
	return strings.Join(names, ", ")
}

func sourceRoot(ctx context.Context) (string, error) {
	out, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the source; run this inside the repository: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

// buildReleased compiles the last release from git history, and returns its path. That
// binary never changes, so it is kept in the user's cache.
func buildReleased(ctx context.Context, root string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	commit := release.Commits[len(release.Commits)-1]
	cache = filepath.Join(cache, "dispatcher-chaos")
	binary := filepath.Join(cache, commit)
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return "", err
	}
	source, err := os.MkdirTemp(cache, "source-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	if err := release.Export(ctx, root, commit, source); err != nil {
		return "", err
	}
	// Another run may be building it too, so it appears only when it is whole.
	built := filepath.Join(source, "released")
	if err := release.Build(ctx, source, built); err != nil {
		return "", err
	}
	return binary, os.Rename(built, binary)
}

// build compiles the dispatcher into dir, and returns its path.
func build(ctx context.Context, root, dir string, edits []edit) (string, error) {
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
		copies[original] = filepath.Join(dir, fmt.Sprintf("sabotage-%d%s", i, filepath.Ext(e.file)))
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
