//go:build release

package release

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// These tests break a promise on purpose, and pass only if the comparison notices.

func mustNotice(t *testing.T, before, after facts, text string) {
	t.Helper()
	broken := before.brokenBy(after)
	if !slices.ContainsFunc(broken, func(line string) bool { return strings.Contains(line, text) }) {
		t.Errorf("a change to %s went unnoticed; the comparison found only %q", text, broken)
	}
}

func TestGuardNoticesAChangedFunction(t *testing.T) {
	t.Parallel()
	s := install(t, current)
	calls, catalog := s.calls(), s.catalog()
	s.exec(s.owner, `CREATE OR REPLACE FUNCTION outbox.cancel(key text) RETURNS boolean LANGUAGE sql RETURN true`)
	mustNotice(t, calls, s.calls(), "outbox.cancel(")
	s.exec(s.owner, `CREATE FUNCTION outbox.retry(key text, force boolean) RETURNS boolean LANGUAGE sql RETURN true`)
	mustNotice(t, catalog, s.catalog(), "function retry")
}

func TestGuardNoticesARenamedFlag(t *testing.T) {
	t.Parallel()
	renamed := buildWith(t, `"dry-run"`, `"rehearse"`)
	mustNotice(t, current.flags(t, "retry"), renamed.flags(t, "retry"), "dispatcher retry --dry-run")
}

// buildWith builds the working tree as if a text were replaced in all of its commands' files.
func buildWith(t *testing.T, text, replacement string) version {
	t.Helper()
	dir, overlay := t.TempDir(), struct{ Replace map[string]string }{map[string]string{}}
	commands, err := filepath.Abs(filepath.Join(workingTree, "cmd"))
	must(t, err)
	must(t, filepath.WalkDir(commands, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		content, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(content, []byte(text)) {
			return err
		}
		overlay.Replace[path] = filepath.Join(t.TempDir(), filepath.Base(path))
		return os.WriteFile(overlay.Replace[path], bytes.ReplaceAll(content, []byte(text), []byte(replacement)), 0o600)
	}))
	content, err := json.Marshal(overlay)
	must(t, err)
	overlayFile := filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(overlayFile, content, 0o600))
	v := version{"sabotaged", filepath.Join(dir, "dispatcher"), workingTree}
	must(t, Build(t.Context(), workingTree, v.binary, "-overlay", overlayFile))
	return v
}
