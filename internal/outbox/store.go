// Package outbox is the database: messages, their leases and results, and the
// SQL that reads and changes them. It knows no provider.
package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox-dispatcher/dispatcher/internal/dburl"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

const (
	// callTimeout bounds every call, since a broken link may swallow traffic
	// and close nothing.
	callTimeout = 10 * time.Second
	// bulkTimeout bounds the calls whose work grows with the data.
	bulkTimeout = 5 * time.Minute
)

// Store is one outbox schema. It keeps no session state, so it works through
// a pooler in transaction mode. Only a Listener needs a session of its own.
type Store struct {
	// Needs is the kind of grant that a permission error advises. It starts as migrations.Dispatcher.
	Needs string

	pool   *pool
	schema string
	// target is the latest well-formed URL.
	target atomic.Pointer[target]
}

// Schema is the name of the schema.
func (s *Store) Schema() string { return s.schema }

// PoolStats describes the connection pool.
type PoolStats struct {
	*pgxpool.Stat
	// Waited is all the time that calls have waited for a connection.
	Waited time.Duration
}

// PoolStats describes the connection pool as it is at this moment.
func (s *Store) PoolStats() PoolStats {
	stat := s.pool.conns.Stat()
	stats := PoolStats{stat, stat.EmptyAcquireWaitTime()}
	if f := s.pool.frugal.Load(); f != nil {
		f.gate.note(func() { stats.Waited += f.gate.waitedInAll })
	}
	return stats
}

// sql points a statement written for the schema "outbox" at this store's.
func (s *Store) sql(text string) string { return migrations.Rename(text, s.schema) }

// call runs one exchange with the database under a deadline.
func (s *Store) call(ctx context.Context, timeout time.Duration, do func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := do(bounded)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// After a failover, or on a link that went silent, the other pooled
	// connections may be no better than this one.
	if SQLState(err) == readOnlyCode {
		s.pool.Reset()
	} else if bounded.Err() != nil {
		s.pool.doubt()
	}
	return s.explain(err)
}

// Exec runs a statement written for the schema "outbox", and returns how many
// rows it changed.
func (s *Store) Exec(ctx context.Context, sql string, args ...any) (changed int64, err error) {
	err = s.call(ctx, callTimeout, func(ctx context.Context) error {
		return s.withProse(args, func(args []any) error {
			tag, err := s.pool.Exec(ctx, s.sql(sql), args...)
			changed = tag.RowsAffected()
			return err
		})
	})
	return changed, err
}

// Query runs a statement written for the schema "outbox", and collects its rows.
func Query[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	return queryWithin(ctx, s, callTimeout, scan, sql, args...)
}

func queryWithin[T any](
	ctx context.Context, s *Store, timeout time.Duration, scan pgx.RowToFunc[T], sql string, args ...any,
) (all []T, err error) {
	err = s.call(ctx, timeout, func(ctx context.Context) error {
		return s.withProse(args, func(args []any) error {
			var batch pgx.Batch
			batch.Queue(s.sql(sql), args...).Query(func(rows pgx.Rows) (err error) {
				all, err = pgx.CollectRows(rows, scan)
				return err
			})
			return s.pool.SendBatch(ctx, &batch).Close()
		})
	})
	if err != nil {
		// The rows arrive before the commit, which can still fail.
		return nil, err
	}
	return all, nil
}

// Value runs a statement that yields one value. No row gives pgx.ErrNoRows.
func Value[T any](ctx context.Context, s *Store, sql string, args ...any) (T, error) {
	return first(Query(ctx, s, pgx.RowTo[T], sql, args...))
}

// OrNull is an argument that is null for the zero time.
func OrNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

func first[T any](all []T, err error) (one T, _ error) {
	if err != nil {
		return one, err
	}
	if len(all) == 0 {
		return one, pgx.ErrNoRows
	}
	return all[0], nil
}

const (
	readOnlyCode    = "25006"
	noPrivilegeCode = "42501"
	lockedCode      = "55P03"
)

// statementError is the server's refusal of a statement. Its refusal of a connection is
// none, though it can have the same code: 55000 also means "not accepting connections".
func statementError(err error) (*pgconn.PgError, bool) {
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return nil, false
	}
	return errors.AsType[*pgconn.PgError](err)
}

// SQLState is the code with which the server refused a statement, or empty for any other error.
func SQLState(err error) string {
	if pgErr, ok := statementError(err); ok {
		return pgErr.Code
	}
	return ""
}

// Class is the first two characters of an SQLSTATE.
type Class string

// The classes in which the server refuses what a statement was given.
const (
	ClassBadData    Class = "22"
	ClassBrokenRule Class = "23"
	classOverLimit  Class = "54"
	classRaised     Class = "P0"
)

// InClass reports whether the server refused a statement with a code of one of the classes.
func InClass(err error, classes ...Class) bool {
	code := SQLState(err)
	return slices.ContainsFunc(classes, func(c Class) bool { return strings.HasPrefix(code, string(c)) })
}

// Unreachable reports whether an error is about the link or the server as a
// whole, rather than about the statement.
func Unreachable(err error) bool {
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	c := SQLState(err)
	return err != nil && ((c == "" && !clientSide(err)) || c == readOnlyCode ||
		strings.HasPrefix(c, "08") || strings.HasPrefix(c, "53") || strings.HasPrefix(c, "57P"))
}

// Locked reports whether a statement failed on another transaction's lock.
func Locked(err error) bool { return SQLState(err) == lockedCode }

// clientSide reports whether the driver refused an argument or a result. It has
// no error type for the first.
func clientSide(err error) bool {
	_, unscanned := errors.AsType[pgx.ScanArgError](err)
	_, unmarshalled := errors.AsType[*json.MarshalerError](err)
	return unscanned || unmarshalled || strings.Contains(err.Error(), "failed to encode args[")
}

// oneLine is an error with a message for people and its cause kept.
type oneLine struct {
	text  string
	cause error
}

func (e *oneLine) Error() string { return e.text }
func (e *oneLine) Unwrap() error { return e.cause }

func (s *Store) explain(err error) error {
	if pgErr, _ := errors.AsType[*pgconn.PgError](err); dburl.Refused(err) {
		return &oneLine{
			"the database refuses a parameter of its URL: " + pgErr.Message + "; correct or remove it in database.url or DATABASE_URL",
			errors.Join(ErrBadURL, err),
		}
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok || errors.Is(err, context.DeadlineExceeded) {
		cfg := s.target.Load()
		// pgx reports each address and TLS mode on a line of its own.
		lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
		why := strings.TrimSpace(lines[len(lines)-1])
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
			why = pgErr.Message
		} else if errors.Is(err, context.DeadlineExceeded) {
			why = "it did not answer in time"
		} else if at := strings.LastIndex(why, ": "); at >= 0 {
			why = why[at+2:]
		}
		fix := "check that it runs, and database.url or DATABASE_URL"
		if noRoom(err) {
			fix = roomHint
		}
		return &oneLine{fmt.Sprintf("cannot reach the database %q at %s:%d: %s; %s", cfg.Database, cfg.Host, cfg.Port, why, fix), err}
	}
	if _, ok := errors.AsType[*net.OpError](err); ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("lost the connection to the database: %w", err)
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && (pgErr.Code == unconvertibleCode || pgErr.Code == invalidBytesCode) {
		return s.explainEncoding(pgErr)
	}
	if pgErr, ok := statementError(err); ok && pgErr.Code == otherEnvironmentCode {
		return &oneLine{pgErr.Message, errors.Join(ErrOtherEnvironment, err)}
	}
	if SQLState(err) == noPrivilegeCode {
		return fmt.Errorf("%w; %s", err, s.grantHint())
	}
	return err
}
