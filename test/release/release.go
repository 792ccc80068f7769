// Package release builds released versions of the dispatcher from git history.
//
// Its tests check that the working tree is a safe upgrade from each of them.
// They treat the binaries as black boxes, and run with:
//
//	.ci/run release
package release

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Commits lists the releases, oldest first. A new release adds its line here,
// and its migrations' checksums to migrations/released_test.go.
var Commits = []string{
	"d6667e766d10a906ddd60ef164611acb4b577e32", // schema 13
}

// Export copies the files of a commit from the repository at root into dir.
func Export(ctx context.Context, root, commit, dir string) error {
	archive, err := output(exec.CommandContext(ctx, "git", "-C", root, "archive", "--end-of-options", commit))
	if err != nil {
		return fmt.Errorf("cannot read commit %s from git history. In a shallow clone, run \"git fetch --unshallow\"; "+
			"in place of a source archive, use a full \"git clone\": %w", commit, err)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	unpack := exec.CommandContext(ctx, "tar", "-x", "-f", "-", "-C", dir)
	unpack.Stdin = bytes.NewReader(archive)
	_, err = output(unpack)
	return err
}

// Build compiles the dispatcher in the source tree at root. The flags are go build's.
func Build(ctx context.Context, root, binary string, flags ...string) error {
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	args := append([]string{"build", "-C", root, "-buildvcs=false", "-ldflags=-s -w", "-o", binary}, flags...)
	_, err = output(exec.CommandContext(ctx, "go", append(args, "./cmd/dispatcher")...))
	return err
}

// output runs a command, and puts its standard error in any error.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, stderr.String())
	}
	return stdout, nil
}
