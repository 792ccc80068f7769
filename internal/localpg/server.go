// Package localpg runs a private, throw-away PostgreSQL for tests and for the
// dev command. It listens on loopback only, and ends with the process that
// started it, leaving no files behind.
package localpg

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

const (
	host      = "127.0.0.1"
	superuser = "postgres"
)

var errPortTaken = errors.New("its port is in use")

// Options adjust a server. The zero value suits tests.
type Options struct {
	// Durable turns fsync on, as a benchmark needs. Commits survive Crash either way.
	Durable bool
	// Settings are PostgreSQL parameters, such as "max_connections": "300".
	// Those that say where the server listens cannot be changed.
	Settings map[string]string
	// Port and Password, if set, replace a free port and a random password.
	Port     int
	Password string
	// Progress, if set, is told when binaries have to be fetched, which is slow.
	Progress io.Writer
}

// Server is a private PostgreSQL. Its methods are safe for concurrent use.
type Server struct {
	options  Options
	sandbox  *sandbox
	binDir   string
	password string
	port     int

	mu         sync.Mutex
	postmaster *process // nil after Crash and Stop
}

// Start creates an empty cluster and returns once it accepts connections.
// The context bounds only the start; the server runs until Stop.
//
// It uses the binaries in the folder that DISPATCHER_PG_BIN names, else an
// installed PostgreSQL 15 or later, else a checksummed download.
func Start(ctx context.Context, options Options) (*Server, error) {
	return start(ctx, options, systemSources())
}

func start(ctx context.Context, options Options, from sources) (*Server, error) {
	box, err := newSandbox(ctx)
	if err != nil {
		return nil, fmt.Errorf("start a private PostgreSQL: %w", err)
	}
	s := &Server{options: options, sandbox: box, password: cmp.Or(options.Password, rand.Text()), port: options.Port}
	s.binDir, err = from.binDir(ctx, box, options.Progress)
	if err == nil {
		err = s.initdb(ctx)
	}
	if err == nil && options.Port != 0 {
		err = s.launch(ctx)
	} else if err == nil {
		err = s.launchOnFreePort(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start a private PostgreSQL: %w", err), s.Stop())
	}
	return s, nil
}

// URL connects to the database "postgres" as the superuser. It holds the password.
func (s *Server) URL() string {
	return fmt.Sprintf("postgres://%s:%s@%s:%d/postgres?sslmode=disable", superuser, s.password, host, s.port)
}

// BinDir is the folder that holds this server's psql, pg_dump and other programs.
func (s *Server) BinDir() string { return s.binDir }

// Stop ends the server and deletes its data. Calling it again does nothing.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.sandbox.close()
	if s.postmaster != nil {
		<-s.postmaster.exited
		s.postmaster = nil
	}
	return err
}

func (s *Server) initdb(ctx context.Context) error {
	passwordFile := filepath.Join(s.sandbox.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(s.password), 0o600); err != nil {
		return err
	}
	if err := s.sandbox.handOver(passwordFile); err != nil {
		return err
	}
	_, err := s.sandbox.run(ctx, nil, s.program("initdb"),
		"--pgdata", s.sandbox.dataDir(), "--username", superuser, "--pwfile", passwordFile,
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C", "--no-sync")
	return err
}

// launchOnFreePort retries because another program can take the port between
// our finding it free and PostgreSQL binding it.
func (s *Server) launchOnFreePort(ctx context.Context) error {
	for tries := 1; ; tries++ {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
		if err != nil {
			return err
		}
		s.port = listener.Addr().(*net.TCPAddr).Port
		if err := listener.Close(); err != nil {
			return err
		}
		if err := s.launch(ctx); !errors.Is(err, errPortTaken) || tries == 5 {
			return err
		}
	}
}

func (s *Server) launch(ctx context.Context) error {
	postmaster, err := s.sandbox.start(nil, s.program("postgres"), s.arguments()...)
	if err != nil {
		return err
	}
	err = waitUntil(ctx, func() (bool, error) {
		select {
		case <-postmaster.exited:
			log := postmaster.output()
			if strings.Contains(log, "Address already in use") {
				return false, fmt.Errorf("postgres cannot listen on %s:%d: %w", host, s.port, errPortTaken)
			}
			return false, fmt.Errorf("postgres exited: %s", log)
		default:
			return s.isReady(postmaster.pid()), nil
		}
	})
	if err != nil {
		postmaster.quit()
		return err
	}
	s.postmaster = postmaster
	return nil
}

func (s *Server) arguments() []string {
	settings := map[string]string{"fsync": "off"}
	if s.options.Durable {
		settings["fsync"] = "on"
	}
	maps.Copy(settings, s.options.Settings)

	args := []string{"-D", s.sandbox.dataDir()}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		args = append(args, "-c", name+"="+settings[name])
	}
	// These come last, so that no setting overrides them.
	return append(args, "-h", host, "-p", strconv.Itoa(s.port), "-c", "unix_socket_directories=")
}

// isReady reads the status line of postmaster.pid. Connecting instead would
// let the caller's PG* variables interfere.
func (s *Server) isReady(pid int) bool {
	const statusLine = 7
	content, err := os.ReadFile(filepath.Join(s.sandbox.dataDir(), "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	return err == nil && len(lines) > statusLine &&
		lines[0] == strconv.Itoa(pid) && strings.TrimSpace(lines[statusLine]) == "ready"
}

func (s *Server) program(name string) string { return filepath.Join(s.binDir, name) }

func waitUntil(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !duration.Sleep(ctx, 10*time.Millisecond) {
			return ctx.Err()
		}
	}
}
