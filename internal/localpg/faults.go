package localpg

import (
	"context"
	"errors"
	"fmt"
	"strconv"
)

// Crash stops the server at once, with no checkpoint, and keeps its data.
// Restart then goes through crash recovery.
func (s *Server) Crash() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postmaster == nil {
		return errors.New("crash PostgreSQL: it is not running")
	}
	s.postmaster.quit()
	s.postmaster = nil
	return nil
}

// Restart brings a crashed server back under the same URL.
func (s *Server) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postmaster != nil {
		return errors.New("restart PostgreSQL: it is still running; call Crash first")
	}
	if err := s.launch(ctx); err != nil {
		return fmt.Errorf("restart PostgreSQL: %w", err)
	}
	return nil
}

// StartStandby starts a read-only streaming copy of s on another port, and
// returns once it is synchronous. From then on commits on s wait for it, also
// after it is stopped or promoted. The caller stops both servers.
func (s *Server) StartStandby(ctx context.Context) (*Server, error) {
	box, err := newSandbox(ctx)
	if err != nil {
		return nil, fmt.Errorf("start a standby: %w", err)
	}
	standby := &Server{options: s.options, sandbox: box, binDir: s.binDir, password: s.password}
	if err := standby.follow(ctx, s); err != nil {
		return nil, errors.Join(fmt.Errorf("start a standby: %w", err), standby.Stop())
	}
	return standby, nil
}

// Promote turns a standby into a primary, and returns once it accepts writes.
func (s *Server) Promote(ctx context.Context) error {
	if _, err := s.sandbox.run(ctx, nil, s.program("pg_ctl"), "promote", "--wait", "--pgdata", s.sandbox.dataDir()); err != nil {
		return fmt.Errorf("promote the standby: %w", err)
	}
	return nil
}

func (s *Server) follow(ctx context.Context, primary *Server) error {
	_, err := s.sandbox.run(ctx, primary.clientEnv(), s.program("pg_basebackup"),
		"--pgdata", s.sandbox.dataDir(), "--write-recovery-conf", "--checkpoint", "fast", "--no-sync")
	if err != nil {
		return err
	}
	if err := s.launchOnFreePort(ctx); err != nil {
		return err
	}
	for _, sql := range []string{"ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"} {
		if _, err := primary.query(ctx, sql); err != nil {
			return err
		}
	}
	return waitUntil(ctx, func() (bool, error) {
		answer, err := primary.query(ctx,
			"SELECT EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = 'sync')")
		return answer == "t", err
	})
}

func (s *Server) query(ctx context.Context, sql string) (string, error) {
	return s.sandbox.run(ctx, s.clientEnv(), s.program("psql"), "--no-psqlrc", "--tuples-only", "--no-align", "--command", sql)
}

// clientEnv keeps the password off command lines, which every user can read.
func (s *Server) clientEnv() []string {
	return []string{
		"PGHOST=" + host, "PGPORT=" + strconv.Itoa(s.port), "PGUSER=" + superuser,
		"PGPASSWORD=" + s.password, "PGSSLMODE=disable",
	}
}
