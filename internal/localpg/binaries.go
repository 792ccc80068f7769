package localpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres/v2"
)

const (
	binVariable     = "DISPATCHER_PG_BIN"
	oldestMajor     = 15
	downloadVersion = embeddedpostgres.V18
)

// howToInstall has a way of its own for Ubuntu 22.04, whose PostgreSQL is 14 and whose glibc is 2.35.
const howToInstall = `On Linux the download needs glibc 2.36 or later, which Ubuntu 22.04 lacks. Install PostgreSQL instead:
  Debian 12, Ubuntu 24.04 or later:  sudo apt install postgresql
  Ubuntu 22.04:                      sudo apt install postgresql-common gnupg && sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh && sudo apt install postgresql-18
  macOS:                             brew install postgresql@18
Or set ` + binVariable + ` to the bin folder of another installation.`

var majorVersion = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// sources are the places that binaries may come from, in order of preference.
type sources struct {
	chosen    string // if set, nothing else is tried
	installed []string
	download  embeddedpostgres.BinaryProvider
}

func systemSources() sources {
	from := sources{
		chosen:   strings.TrimSpace(os.Getenv(binVariable)),
		download: embeddedpostgres.DownloadProvider{},
	}
	if path, err := exec.LookPath("postgres"); err == nil {
		// A link on PATH may have come without the other programs.
		if target, err := filepath.EvalSymlinks(path); err == nil {
			from.installed = append(from.installed, filepath.Dir(target))
		}
	}
	for _, pattern := range []string{
		"/usr/lib/postgresql/*/bin",         // Debian, Ubuntu
		"/usr/pgsql-*/bin",                  // Red Hat
		"/opt/homebrew/opt/postgresql*/bin", // Homebrew on Apple silicon
		"/usr/local/opt/postgresql*/bin",    // Homebrew on Intel
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
	} {
		dirs, _ := filepath.Glob(pattern) // fails only on a malformed pattern
		slices.Reverse(dirs)              // newest first
		from.installed = append(from.installed, dirs...)
	}
	return from
}

// binDir returns a folder of programs that work inside the sandbox.
func (s sources) binDir(ctx context.Context, box *sandbox, progress io.Writer) (string, error) {
	if s.chosen != "" {
		dir, err := filepath.Abs(s.chosen)
		if err == nil {
			err = checkBinDir(ctx, box, dir)
		}
		if err != nil {
			return "", fmt.Errorf("%s must name the bin folder of PostgreSQL %d or later: %w", binVariable, oldestMajor, err)
		}
		return dir, nil
	}

	var rejected strings.Builder
	for _, dir := range s.installed {
		err := checkBinDir(ctx, box, dir)
		if err == nil || ctx.Err() != nil {
			return dir, err
		}
		fmt.Fprintf(&rejected, " (%v)", err)
	}

	_, _ = fmt.Fprintf(cmp.Or(progress, io.Discard),
		"No PostgreSQL %d or later is installed; using a download, which is cached after the first time.\n", oldestMajor)
	dir, err := s.fetch(ctx, box)
	if err != nil {
		return "", fmt.Errorf("no PostgreSQL %d or later is installed%s, and the download cannot be used: %w\n%s",
			oldestMajor, rejected.String(), err, howToInstall)
	}
	return dir, nil
}

// fetch copies the cached download into the sandbox, because the cache is
// closed to the account that root's server runs as, and may be pruned.
func (s sources) fetch(ctx context.Context, box *sandbox) (string, error) {
	cached, err := s.download.Acquire(ctx, embeddedpostgres.BinaryRequest{
		Version: downloadVersion, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH,
	})
	if err != nil {
		return "", err
	}
	private := filepath.Join(box.dir, "postgresql")
	err = os.CopyFS(private, os.DirFS(cached.Dir))
	if cached.Release != nil {
		err = errors.Join(err, cached.Release())
	}
	if err != nil {
		return "", err
	}
	if err := box.handOver(private); err != nil {
		return "", err
	}
	dir := filepath.Join(private, "bin")
	return dir, checkBinDir(ctx, box, dir)
}

// checkBinDir runs the server as its account will, which also finds missing
// libraries and folders that only root can read.
func checkBinDir(ctx context.Context, box *sandbox, dir string) error {
	if _, err := os.Stat(filepath.Join(dir, "initdb")); err != nil {
		return err
	}
	output, err := box.run(ctx, nil, filepath.Join(dir, "postgres"), "--version")
	if errors.Is(err, os.ErrPermission) && box.account != nil {
		return fmt.Errorf("%s is closed to user %d, which PostgreSQL runs as in place of root", dir, box.account.uid)
	}
	if err != nil {
		return err
	}
	match := majorVersion.FindStringSubmatch(output)
	if match == nil {
		return fmt.Errorf("%s reports the unknown version %q", dir, output)
	}
	if major, err := strconv.Atoi(match[1]); err != nil || major < oldestMajor {
		return fmt.Errorf("%s holds PostgreSQL %s", dir, match[1])
	}
	return nil
}
