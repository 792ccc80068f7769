//go:build release

package release

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

const (
	workingTree = "../.."
	// patience ends a wait for something that will never happen.
	patience = time.Minute
)

// version is one build of the dispatcher, with the source tree that it came from.
type version struct{ name, binary, source string }

// TestMain builds these.
var (
	current  version
	releases []version
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "dispatcher-release-")
	if err != nil {
		panic(err)
	}
	code := 1
	if err := buildAll(context.Background(), dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = pgtest.Main(m)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func buildAll(ctx context.Context, dir string) error {
	for _, commit := range Commits {
		source := filepath.Join(dir, commit)
		v := version{commit[:7], filepath.Join(source, "dispatcher"), source}
		if err := Export(ctx, workingTree, commit, source); err != nil {
			return err
		}
		if err := Build(ctx, source, v.binary); err != nil {
			return err
		}
		releases = append(releases, v)
	}
	current = version{"current", filepath.Join(dir, "dispatcher"), workingTree}
	return Build(ctx, workingTree, current.binary)
}

// eachRelease runs a test against every release, in parallel.
func eachRelease(t *testing.T, test func(t *testing.T, released version)) {
	t.Parallel()
	for _, released := range releases {
		t.Run(released.name, func(t *testing.T) {
			t.Parallel()
			test(t, released)
		})
	}
}

// read joins the files of the version's source tree that match a glob.
func (v version) read(t *testing.T, glob string) (text string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(v.source, glob))
	if len(paths) == 0 {
		t.Fatalf("version %s has no %s", v.name, glob)
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(t, err)
		text += string(content)
	}
	return text
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually reports whether a condition came true before patience ran out.
func eventually(condition func() bool) bool {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
