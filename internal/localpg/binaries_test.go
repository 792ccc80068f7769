//go:build unix

package localpg

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres/v2"
)

func writeScripts(t *testing.T, dir string, body func(program string) string) {
	t.Helper()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, program := range []string{"initdb", "postgres"} {
		if err := os.WriteFile(filepath.Join(dir, program), []byte("#!/bin/sh\n"+body(program)+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
}

// The tests that write programs are not parallel: a fork elsewhere would hold
// the file open, and Linux refuses to run a file that is open for writing.

func TestTooOldAnInstallationIsPassedOver(t *testing.T) {
	box, err := newSandbox(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = box.close() })
	installation := func(version string) string {
		dir := filepath.Join(box.dir, version)
		writeScripts(t, dir, func(string) string { return "echo 'postgres (PostgreSQL) " + version + "'" })
		if err := box.handOver(dir); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	old, recent := installation("14.9"), installation("19beta1")

	if got, err := (sources{installed: []string{old, recent}}).binDir(t.Context(), box, nil); err != nil || got != recent {
		t.Errorf("binDir = %q, %v; want %q", got, err, recent)
	}
	_, err = sources{chosen: old, installed: []string{recent}}.binDir(t.Context(), box, nil)
	if err == nil || !strings.Contains(err.Error(), binVariable) || !strings.Contains(err.Error(), "PostgreSQL 14") {
		t.Errorf("binDir = %v, want an error that names the variable and the version", err)
	}
}

func TestDownloadInAPrivateCacheRuns(t *testing.T) {
	// The checksums are pinned, so no archive made here could pass as the real
	// one. This stands in for the unpacked download instead.
	working := mustStart(t, Options{}).BinDir()
	cache := t.TempDir()
	writeScripts(t, filepath.Join(cache, "bin"), func(program string) string {
		return fmt.Sprintf(`exec '%s' "$@"`, filepath.Join(working, program))
	})
	if err := os.Chmod(cache, 0o700); err != nil {
		t.Fatal(err)
	}
	download := embeddedpostgres.ProviderFunc(func(context.Context, embeddedpostgres.BinaryRequest) (*embeddedpostgres.Installation, error) {
		return &embeddedpostgres.Installation{Dir: cache}, nil
	})

	var progress strings.Builder
	server, err := start(t.Context(), Options{Progress: &progress}, sources{download: download})
	if err != nil {
		t.Fatal(err)
	}
	stopAtEnd(t, server)
	mustRun(t, server.URL(), "SELECT")
	if !strings.Contains(progress.String(), "download") {
		t.Errorf("progress = %q, want word of the download", progress.String())
	}
}

func TestFailedDownloadSaysWhatToInstall(t *testing.T) {
	t.Parallel()
	for cause, handler := range map[string]http.HandlerFunc{
		"SHA-256 mismatch": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("something else")) },
		"HTTP 404":         http.NotFound,
	} {
		t.Run(cause, func(t *testing.T) {
			mirror := httptest.NewServer(handler)
			defer mirror.Close()
			download := embeddedpostgres.DownloadProvider{BaseURL: mirror.URL, CacheDir: t.TempDir(), Client: mirror.Client()}
			_, err := start(t.Context(), Options{}, sources{download: download})
			for _, want := range []string{cause, "apt install postgresql", binVariable} {
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("start = %v, want an error with %q", err, want)
				}
			}
		})
	}
}

func TestDownloadThatNeedsANewerGlibcSaysSoAndWhatWorksOnUbuntu2204(t *testing.T) {
	cache := t.TempDir()
	writeScripts(t, filepath.Join(cache, "bin"), func(string) string {
		return `echo "postgres: libc.so.6: version 'GLIBC_2.36' not found" >&2; exit 1`
	})
	download := embeddedpostgres.ProviderFunc(func(context.Context, embeddedpostgres.BinaryRequest) (*embeddedpostgres.Installation, error) {
		return &embeddedpostgres.Installation{Dir: cache}, nil
	})
	_, err := start(t.Context(), Options{}, sources{download: download})
	for _, want := range []string{"'GLIBC_2.36' not found", "needs glibc 2.36", "Ubuntu 22.04", "apt.postgresql.org.sh", "apt install postgresql-18"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("start = %v, want an error with %q", err, want)
		}
	}
}
