package outbox

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// After a failure to connect, the next try waits half as long as the failures have lasted, within these bounds.
const (
	shortestConnectPause = 100 * time.Millisecond
	// longestConnectPause is for a daemon with no connection, and longestGrowthPause for one that wants another.
	longestConnectPause, longestGrowthPause = 2 * time.Second, 10 * time.Second
	// A refusal is logged if there has been none for refusalsApart.
	refusalsApart = time.Minute
)

// frugal is how a daemon takes its connections: as few as its work needs, and no more than the server gives.
type frugal struct {
	conns *pgxpool.Pool
	gate  *gate
	log   *slog.Logger
	stop  context.CancelFunc
	// claimed counts the messages that the store has claimed.
	claimed atomic.Int64

	mu sync.Mutex
	// failingSince is zero once a connection has been made.
	failingSince, fullAt time.Time
	// Until retryAt, a call that would have to connect gets refusal instead.
	retryAt time.Time
	refusal error
}

// Conserve makes the store hold one connection, and more only while calls wait. If the server
// refuses another, calls share those that it has. Call it before the store is used.
func (s *Store) Conserve(log *slog.Logger) {
	spare := int(s.pool.Config().MinIdleConns)
	ctx, stop := context.WithCancel(context.Background())
	f := &frugal{conns: s.pool.conns, log: log, stop: stop}
	least, most := s.pool.bounds()
	f.gate = newGate(least, most, f.open)
	s.pool.frugal.Store(f)
	go func() {
		for duration.Sleep(ctx, reviewEvery) {
			f.trim(ctx, f.gate.review(time.Now())+spare)
		}
	}()
}

// NoteStart lets the store open further connections. The daemon's start took so long. Call it after Conserve.
func (s *Store) NoteStart(took time.Duration) {
	g := s.pool.frugal.Load().gate
	g.note(func() { g.startedAt, g.startTook = time.Now(), took })
}

// noteClaimed tells a store that conserves connections that it has messages to deliver.
func (s *Store) noteClaimed(messages int) {
	if f := s.pool.frugal.Load(); f != nil && messages > 0 {
		f.claimed.Add(int64(messages))
		f.gate.note(func() { f.gate.claimedAt = time.Now() })
	}
}

// cutOffLate lets a statement whose caller has gone run for a moment more. Cutting it off
// closes its connection, which a shutdown still needs and a full server may not replace.
func cutOffLate(conn *pgconn.PgConn) ctxwatch.Handler {
	return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn(), DeadlineDelay: 100 * time.Millisecond}
}

func (f *frugal) open() int {
	stat := f.conns.Stat()
	return int(stat.IdleConns() + stat.AcquiredConns())
}

// acquire returns a connection, and the function that gives it back. It fails for
// want of a connection only if the process has none.
func (f *frugal) acquire(ctx context.Context) (*pgxpool.Conn, func(), error) {
	for {
		if err := f.gate.enter(ctx); err != nil {
			return nil, nil, err
		}
		entered := time.Now()
		conn, err := f.take(ctx)
		if err == nil {
			return conn, sync.OnceFunc(func() {
				conn.Release()
				f.gate.leave(entered)
			}), nil
		}
		_, unconnected := errors.AsType[*pgconn.ConnectError](err)
		withdrawn := unconnected && f.gate.withdraw(time.Now().Add(f.pause(longestGrowthPause)))
		if !withdrawn {
			f.gate.leave(entered)
		}
		if !withdrawn || f.open() == 0 {
			return nil, nil, err
		}
	}
}

// take gets a connection for a caller that has its turn.
func (f *frugal) take(ctx context.Context) (*pgxpool.Conn, error) {
	f.mu.Lock()
	refusal, retryAt := f.refusal, f.retryAt
	f.mu.Unlock()
	if time.Now().Before(retryAt) && f.conns.Stat().IdleConns() == 0 {
		return nil, refusal
	}
	conn, err := f.conns.Acquire(ctx)
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		f.failed(err)
	}
	return conn, err
}

func (f *frugal) failed(err error) {
	now, pause := time.Now(), f.pause(longestConnectPause)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failingSince.IsZero() {
		f.failingSince = now
	}
	// A server starts a process even for a connection that it refuses. One that is down does not mind being tried.
	answer, answered := errors.AsType[*pgconn.PgError](err)
	if answered {
		f.refusal, f.retryAt = err, now.Add(pause)
	}
	if !noRoom(err) {
		return
	}
	f.gate.note(f.gate.recallLoan)
	if now.Sub(f.fullAt) > refusalsApart {
		f.log.Warn("the database has no room for another connection; going on with those that are open",
			"open", f.open(), "reason", answer.Message, "fix", roomHint)
	}
	f.fullAt = now
}

func (f *frugal) connected() {
	f.gate.note(func() { f.gate.shutUntil = time.Now().Add(crowdedAfter) })
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failingSince, f.retryAt = time.Time{}, time.Time{}
}

// pause is partly random, so that a fleet's tries do not come together.
func (f *frugal) pause(longest time.Duration) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	pause := shortestConnectPause
	if !f.failingSince.IsZero() {
		pause = min(max(pause, time.Since(f.failingSince)/2), longest)
	}
	return pause - rand.N(pause/4)
}

// trim closes the idle connections that take the pool over so many.
func (f *frugal) trim(ctx context.Context, keep int) {
	surplus := f.open() - keep
	if surplus <= 0 {
		return
	}
	idle := f.conns.AcquireAllIdle(ctx)
	kept := max(0, len(idle)-surplus)
	for _, conn := range idle[:kept] {
		conn.Release()
	}
	for _, conn := range idle[kept:] {
		_ = conn.Hijack().Close(ctx) // The socket is closed whatever the server says.
	}
}

const roomHint = "raise the limit, or lower database.max_connections; dispatcher check gives the budget"

// noRoom reports whether a connection was refused for a limit of the server's, the database's, the role's or a pooler's.
func noRoom(err error) bool {
	const tooManyConnections = "53300"
	answer, ok := errors.AsType[*pgconn.PgError](err)
	// PgBouncer has one code for all its refusals.
	return ok && (answer.Code == tooManyConnections ||
		strings.Contains(answer.Message, "no more connections allowed") || strings.Contains(answer.Message, "client connections exceeded"))
}
