package migrations

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestRenameTouchesOnlyTheSchema(t *testing.T) {
	t.Parallel()
	for sql, want := range map[string]string{
		"outbox.f(outbox.g())":                `"mail".f("mail".g())`,
		"'outbox.messages'::regclass":         `'"mail".messages'::regclass`,
		"'outbox'::regnamespace":              `'"mail"'::regnamespace`,
		"my_outbox.messages, 'outbox'":        "my_outbox.messages, 'outbox'",
		"-- From an older outbox. Keep them.": "-- From an older outbox. Keep them.",
	} {
		if got := Rename(sql, "mail"); got != want {
			t.Errorf("Rename(%q) = %q, want %q", sql, got, want)
		}
	}
}

func TestOnlyPlainSchemaNamesPass(t *testing.T) {
	t.Parallel()
	for name, valid := range map[string]bool{
		"outbox": true, "_a1": true, "1st": true, strings.Repeat("a", 63): true,
		"": false, "Outbox": false, "a-b": false, "a'b": false, "a\n": false, "é": false,
		"pg_outbox": false, strings.Repeat("a", 64): false,
	} {
		if err := CheckSchemaName(name); (err == nil) != valid {
			t.Errorf("CheckSchemaName(%q) = %v, want valid = %t", name, err, valid)
		}
	}
}

func TestFilesMustBeNumberedInSequence(t *testing.T) {
	t.Parallel()
	for _, second := range []string{"001_twin.sql", "003_gap.sql", "notes.sql"} {
		_, err := load(fstest.MapFS{"001_first.sql": {}, second: {}})
		if err == nil || !strings.Contains(err.Error(), second) {
			t.Errorf("load with %s = %v, want an error that names it", second, err)
		}
	}
}
