package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrCannotListen lasts until somebody changes the set-up.
var ErrCannotListen = errors.New("cannot listen")

var (
	errNotLookout       = errors.New("another process is the lookout")
	errConnectionNeeded = errors.New("the pool needs the connection")

	errNoSpare  = fmt.Errorf("%w, since database.max_connections leaves no connection for it", ErrCannotListen)
	errPooled   = fmt.Errorf("%w through a pooler or a proxy", ErrCannotListen)
	errTwoPhase = fmt.Errorf("%w while max_prepared_transactions is above 0, since a transaction that notifies cannot be prepared", ErrCannotListen)
	errLocal    = fmt.Errorf("%w on a Unix socket, where the server cannot end the session of a process that freezes", ErrCannotListen)
	errFull     = fmt.Errorf("%w, since the database allows no further connection", ErrCannotListen)
)

// listenerSettingsSQL has the server end the session of a process that is frozen or cut off.
// A session that listens and does not read would keep the server's queue of notifications from emptying.
const listenerSettingsSQL = `
	SET idle_session_timeout = '10s'; SET tcp_user_timeout = '10s';
	SET default_transaction_isolation = 'read committed';`

// Listener is a connection that hears producers ring. migrations/routines/ring.sql has the rules.
type Listener struct {
	store   *Store
	process int64
	conn    *pgx.Conn
	target  *target
	// lent ends when the pool needs the connection's place back.
	lent     context.Context
	giveBack func()
}

// Listen opens a Listener for a process that is the lookout. It counts against the pool's
// limit, and gives way to the pool. Call it after Conserve.
func (s *Store) Listen(ctx context.Context, process int64) (*Listener, error) {
	if least, most := s.pool.bounds(); least == most {
		return nil, errNoSpare
	}
	channel, err := s.mayListen(ctx, process)
	if err != nil {
		return nil, err
	}
	l := &Listener{store: s, process: process, target: s.target.Load()}
	f := s.pool.frugal.Load()
	if l.lent, l.giveBack = f.gate.lend(ctx); l.lent == nil {
		return nil, errConnectionNeeded
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	f.trim(ctx, f.gate.most-1)
	if l.conn, err = pgx.ConnectConfig(ctx, l.target.Copy()); err != nil {
		if l.giveBack(); noRoom(err) {
			return nil, errFull
		}
		return nil, s.explain(err)
	}
	if err := l.setUp(ctx, channel); err != nil {
		if l.Close(); !Unreachable(err) {
			return nil, fmt.Errorf("%w: %w", ErrCannotListen, err)
		}
		return nil, s.explain(err)
	}
	return l, nil
}

func (l *Listener) setUp(ctx context.Context, channel string) error {
	session := "SELECT " + settings(l.target.RuntimeParams, l.store.pool.environment, false) + ";" + listenerSettingsSQL
	if _, err := l.conn.Exec(ctx, session+"LISTEN "+pgx.Identifier{channel}.Sanitize()); err != nil {
		return err
	}
	// A query with this text then uses the prepared statement.
	claim := l.store.sql(claimNewSQL)
	_, err := l.conn.Prepare(ctx, claim, claim)
	return err
}

// mayListen returns the channel. It asks through the pool, so a process that may not listen opens no connection.
func (s *Store) mayListen(ctx context.Context, process int64) (channel string, _ error) {
	var lookout, twoPhase, pooled, local bool
	err := s.call(ctx, callTimeout, func(ctx context.Context) error {
		return s.pool.with(ctx, func(conn *pgx.Conn) error {
			// A pooler makes up the process id that it gives its client.
			return conn.QueryRow(ctx, s.sql(`
				SELECT outbox.ring_channel(), outbox.is_lookout($1), current_setting('max_prepared_transactions') <> '0',
				       pg_backend_pid() <> $2::bigint, inet_server_addr() IS NULL`),
				process, conn.PgConn().PID()).Scan(&channel, &lookout, &twoPhase, &pooled, &local)
		})
	})
	switch {
	case err != nil:
		return "", err
	case !lookout:
		return "", errNotLookout
	case pooled:
		return "", errPooled
	case local:
		return "", errLocal
	case twoPhase:
		return "", errTwoPhase
	}
	return channel, nil
}

// Ask has producers ring for about so long, in whole seconds. With 0 they stop.
func (l *Listener) Ask(ctx context.Context, length time.Duration) error {
	return l.call(ctx, func(ctx context.Context) error {
		var lookout bool
		err := l.conn.QueryRow(ctx, l.store.sql(`SELECT outbox.ask_for_rings($1, $2), set_config('synchronous_commit', 'off', true)`),
			l.process, int(length/time.Second)).Scan(&lookout, nil)
		if err == nil && !lookout {
			return errNotLookout
		}
		return err
	})
}

// call is Store.call, unless the pool has moved to another server.
func (l *Listener) call(ctx context.Context, do func(context.Context) error) error {
	if l.store.target.Load() != l.target {
		return errors.New("the database's URL has changed")
	}
	return l.store.call(ctx, callTimeout, do)
}

// Await waits for a ring. It returns false if the time comes first.
func (l *Listener) Await(until time.Time) (rang bool, _ error) {
	ctx, cancel := context.WithDeadline(l.lent, until)
	defer cancel()
	_, err := l.conn.WaitForNotification(ctx)
	switch {
	case l.lent.Err() != nil:
		return false, context.Cause(l.lent)
	case err == nil:
		return true, nil
	case pgconn.Timeout(err) && ctx.Err() != nil:
		return false, nil
	}
	return false, l.store.explain(err)
}

// Close gives the connection's place back to the pool.
func (l *Listener) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = l.conn.Close(ctx) // The socket is closed whatever the server says.
	l.giveBack()
}

// Claimed counts the messages that a store which conserves connections has claimed.
func (s *Store) Claimed() int64 { return s.pool.frugal.Load().claimed.Load() }
