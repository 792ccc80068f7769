// Package pgtest gives the tests of a package one real PostgreSQL, and each
// test a schema or a database of its own on it.
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
package pgtest

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
)

const (
	urlVariable      = "TEST_DATABASE_URL"
	encodingVariable = "TEST_DATABASE_ENCODING"
	startTimeout     = 5 * time.Minute // leaves room for a download
	statementTimeout = time.Minute
)

// Main sets these.
var serverURL, psqlPath func() (string, error)

// Main runs the tests and returns their exit code. They use TEST_DATABASE_URL
// if it is set, and otherwise a private server, started when first needed.
// With TEST_DATABASE_ENCODING, such as LATIN1, every database has that encoding.
func Main(m *testing.M) int {
	// These tests mostly wait, so more run at once than there are cores.
	// A -parallel flag is parsed later, and wins.
	_ = flag.Set("test.parallel", "6")
	var server *localpg.Server
	start := sync.OnceValue(func() (err error) {
		ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
		defer cancel()
		server, err = localpg.Start(ctx, localpg.Options{
			Settings: map[string]string{"max_connections": "300"},
			Progress: os.Stderr,
		})
		return err
	})
	external := strings.TrimSpace(os.Getenv(urlVariable))
	serverURL = func() (string, error) {
		if external != "" {
			return external, nil
		}
		if err := start(); err != nil {
			return "", fmt.Errorf("%w (or set %s to a server for tests)", err, urlVariable)
		}
		return server.URL(), nil
	}
	if encoding := os.Getenv(encodingVariable); encoding != "" {
		adminURL := serverURL
		serverURL = sync.OnceValues(func() (address string, err error) {
			if address, err = adminURL(); err != nil {
				return "", err
			}
			shared, err := createEmpty(address, encoding)
			if err == nil {
				lasting.add(shared)
			}
			return shared.url, err
		})
	}
	psqlPath = func() (string, error) {
		if path, err := exec.LookPath("psql"); err == nil && external != "" {
			return path, nil
		}
		// A download is unpacked for one server, and lasts only as long as it does.
		if err := start(); err != nil {
			return "", err
		}
		return filepath.Join(server.BinDir(), "psql"), nil
	}

	if external == "" {
		// The developer's client settings are meant for some other server.
		for _, entry := range os.Environ() {
			if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "PG") {
				_ = os.Unsetenv(name)
			}
		}
	}

	code := m.Run()
	if err := lasting.drop(); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		code = 1
	}
	if server != nil {
		if err := server.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "pgtest:", err)
			return 1
		}
	}
	return code
}

// URL connects to the database that the package's tests share.
func URL(t testing.TB) string {
	t.Helper()
	if serverURL == nil {
		t.Fatal("pgtest: add func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) } to this package")
	}
	address, err := serverURL()
	if err != nil {
		t.Fatalf("pgtest: %v", err)
	}
	return address
}

// Psql is the path of the psql beside the private server's binaries. With
// TEST_DATABASE_URL, one on PATH comes first.
func Psql(t testing.TB) string {
	t.Helper()
	URL(t)
	path, err := psqlPath()
	if err != nil {
		t.Fatalf("pgtest: finding psql: %v", err)
	}
	return path
}

// Schema returns an unused schema name for the database at URL. It does not
// create the schema, but drops it when the test ends.
func Schema(t testing.TB) string {
	t.Helper()
	URL(t)
	name := uniqueName()
	t.Cleanup(func() { must(t, execute(URL(t), "DROP SCHEMA IF EXISTS "+name+" CASCADE")) })
	return name
}

// Database creates an empty database, dropped when the test ends, and returns its URL.
func Database(t testing.TB) string {
	t.Helper()
	return EncodedDatabase(t, os.Getenv(encodingVariable))
}

// EncodedDatabase is Database with an encoding, such as LATIN1. An empty one is the server's.
func EncodedDatabase(t testing.TB, encoding string) string {
	t.Helper()
	d, err := createEmpty(URL(t), encoding)
	must(t, err)
	t.Cleanup(func() { must(t, d.drop()) })
	return d.url
}

// WidestCharacter takes as many bytes of UTF-8 as any that the tests' databases can hold.
func WidestCharacter() string {
	if os.Getenv(encodingVariable) == "LATIN1" {
		return "é"
	}
	return "𝄞"
}

// database is one that this package has made, through a connection to adminURL.
type database struct{ name, url, adminURL string }

func (d database) drop() error { return execute(d.adminURL, "DROP DATABASE "+d.name+" WITH (FORCE)") }

func createEmpty(adminURL, encoding string) (database, error) {
	if encoding == "" {
		return createDatabase(adminURL, "TEMPLATE template0", "")
	}
	// A session speaks its database's encoding unless it says otherwise, and Go's strings are UTF-8.
	return createDatabase(adminURL, "TEMPLATE template0 LOCALE 'C' ENCODING "+pgx.Identifier{encoding}.Sanitize(), "UTF8")
}

func createDatabase(adminURL, options, clientEncoding string) (database, error) {
	address, err := url.Parse(adminURL)
	if err != nil || !strings.HasPrefix(address.Scheme, "postgres") {
		return database{}, fmt.Errorf("%s must have the form postgres://user:password@host:port/database", urlVariable)
	}
	name, query := uniqueName(), address.Query()
	if clientEncoding != "" {
		query.Set("client_encoding", clientEncoding)
	}
	query.Del("dbname")
	address.Path, address.RawQuery = "/"+name, strings.ReplaceAll(query.Encode(), "+", "%20")
	return database{name, address.String(), adminURL}, execute(adminURL, "CREATE DATABASE "+name+" "+options)
}

func uniqueName() string { return "test_" + strings.ToLower(rand.Text()[:16]) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("pgtest: %v", err)
	}
}

// execute does not use a test's context, which is cancelled before cleanup.
func execute(databaseURL, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), statementTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := conn.Exec(ctx, sql); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	return nil
}
