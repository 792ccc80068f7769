package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// pool is the store's connections. The database's and the role's defaults were
// chosen for the application, so each transaction first sets those that the store
// relies on. They end with the transaction, which a pooler requires, and they go
// out in the same write as its statements, which costs no round trip.
//
// Settings that an application's triggers rely on, such as search_path and
// TimeZone, are left alone. The store's SQL must work with any.
type pool struct {
	conns *pgxpool.Pool
	// environment is what each transaction tells outbox.check_environment.
	environment string
	// settings is the statement from settingsSQL.
	settings atomic.Pointer[string]
	// serverEncoding is what the latest connection was told.
	serverEncoding atomic.Value
}

// isolationSQL must come first in a transaction. Claims and results have to see what
// others have just committed. A serializable daemon would also abort producers.
// SET TRANSACTION does the same, but without a BEGIN it logs a warning.
const isolationSQL = `SET transaction_isolation = 'read committed'`

// settingsSQL turns off the server's timeouts, since each call has a deadline that
// suits its work. It keeps any that the URL sets, because that one was meant for us.
func settingsSQL(fromURL map[string]string, environment string) string {
	asked := strings.ToLower(strings.ReplaceAll(fmt.Sprint(fromURL), "-", "_"))
	steps := []string{
		// A SQL_ASCII database stores any bytes. One text that is not UTF-8 would fail a whole result.
		`CASE WHEN getdatabaseencoding() = 'SQL_ASCII' THEN set_config('client_encoding', 'SQL_ASCII', true) END`,
	}
	for _, name := range []string{"statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout", "transaction_timeout"} {
		if !strings.Contains(asked, name) {
			// A server that is too old for a setting gives null.
			steps = append(steps, fmt.Sprintf(`CASE WHEN current_setting('%[1]s', true) <> '0' THEN set_config('%[1]s', '0', true) END`, name))
		}
	}
	if environment != "" {
		steps = append(steps, `set_config('dispatcher.environment', '`+strings.ReplaceAll(environment, "'", "''")+`', true)`)
	}
	return "SELECT " + strings.Join(steps, ", ")
}

// aim prepares the pool for the connections that a URL describes.
func (p *pool) aim(conn *pgx.ConnConfig) {
	p.settings.Store(new(settingsSQL(conn.RuntimeParams, p.environment)))
}

// connected notes what the server says of itself.
func (p *pool) connected(_ context.Context, conn *pgx.Conn) error {
	p.serverEncoding.Store(conn.PgConn().ParameterStatus("server_encoding"))
	return nil
}

// encoding is the database's, or empty before the first connection.
func (p *pool) encoding() string {
	name, _ := p.serverEncoding.Load().(string)
	return name
}

// SendBatch runs the statements in one transaction and one round trip.
func (p *pool) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	var all pgx.Batch
	all.Queue(isolationSQL)
	all.Queue(*p.settings.Load())
	own := all.Len()
	all.QueuedQueries = append(all.QueuedQueries, b.QueuedQueries...)
	results := p.conns.SendBatch(ctx, &all)
	for range own {
		if _, err := results.Exec(); err != nil {
			_ = results.Close() // It repeats the error.
			if early, ok := errors.AsType[pgx.ErrPreprocessingBatch](err); ok {
				err = early.Unwrap()
			}
			return pgx.FailedBatchResults(b, err)
		}
	}
	return results
}

// Exec runs one statement or, with no arguments, several.
func (p *pool) Exec(ctx context.Context, sql string, args ...any) (tag pgconn.CommandTag, err error) {
	if len(args) == 0 {
		const needsOwnTransaction = "25001" // as VACUUM does
		if tag, err = p.conns.Exec(ctx, isolationSQL+";"+*p.settings.Load()+";"+sql); SQLState(err) == needsOwnTransaction {
			return p.conns.Exec(ctx, sql)
		}
		return tag, err
	}
	var b pgx.Batch
	b.Queue(sql, args...).Exec(func(t pgconn.CommandTag) error {
		tag = t
		return nil
	})
	if err := p.SendBatch(ctx, &b).Close(); err != nil {
		return pgconn.CommandTag{}, err
	}
	return tag, nil
}

// QueryRow runs a statement when its row is scanned.
func (p *pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	// A batch has the pool's mode, and takes no other.
	args = slices.DeleteFunc(slices.Clone(args), func(arg any) bool {
		_, mode := arg.(pgx.QueryExecMode)
		return mode
	})
	return lazyRow(func(dest ...any) error {
		var b pgx.Batch
		b.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(dest...) })
		return p.SendBatch(ctx, &b).Close()
	})
}

type lazyRow func(dest ...any) error

func (r lazyRow) Scan(dest ...any) error { return r(dest...) }

// Begin starts a transaction that spans several round trips.
func (p *pool) Begin(ctx context.Context) (pgx.Tx, error) {
	return p.conns.BeginTx(ctx, pgx.TxOptions{BeginQuery: "BEGIN;" + isolationSQL + ";" + *p.settings.Load()})
}

// Reset replaces every connection.
func (p *pool) Reset() { p.conns.Reset() }

// Config is a copy of what the pool was opened with.
func (p *pool) Config() *pgxpool.Config { return p.conns.Config() }
