package secret

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"key", "key\n", "\ufeff key \r\n\r\n", "\xff\xfek\x00e\x00y\x00\r\x00\n\x00", "\xfe\xff\x00k\x00e\x00y"} {
		v, err := FromFile(write(t, filepath.Join(t.TempDir(), "f"), text))
		if err != nil || v.Reveal() != "key" {
			t.Errorf("%q reads as %q, %v", text, v.Reveal(), err)
		}
	}
}

func TestUnusableFileIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for want, path := range map[string]string{
		"no such file":       filepath.Join(dir, "absent"),
		"is a directory":     dir,
		"empty":              write(t, filepath.Join(dir, "a"), "\ufeff \r\n"),
		"more than one line": write(t, filepath.Join(dir, "b"), "# production\nkey\n"),
		"64 KiB":             write(t, filepath.Join(dir, "c"), strings.Repeat("k", maxFileSize+1)),
	} {
		_, err := FromFile(path)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), dir) {
			t.Errorf("got %v; want %q without the path", err, want)
		}
	}
}

func TestRotationNeedsNoRestartAndSurvivesABadFile(t *testing.T) {
	t.Parallel()
	path := write(t, filepath.Join(t.TempDir(), "f"), "first")
	synctest.Test(t, func(t *testing.T) {
		v, err := FromFile(path)
		if err != nil {
			t.Fatal(err)
		}
		after := func(d time.Duration, want string) {
			t.Helper()
			time.Sleep(d) // on the bubble's clock
			if got := v.Reveal(); got != want {
				t.Fatalf("got %q; want %q", got, want)
			}
		}
		write(t, path, "second")
		after(time.Second-1, "first")
		after(1, "second")
		write(t, path, "")
		after(time.Second, "second")
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		after(time.Second, "second")
		write(t, path, "third")
		after(0, "second")
		after(time.Second, "third")
	})
}
