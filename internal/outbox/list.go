package outbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Summary is a message without its payload or history.
type Summary struct {
	ID          int64        `json:"-"`
	Key         string       `json:"dedupe_key"`
	Destination string       `json:"destination"`
	State       dedupe.State `json:"state"`
	Attempts    int          `json:"attempts"`
	ProviderID  *string      `json:"provider_id"`
	ErrorCode   *string      `json:"error_code"`
	LastError   *string      `json:"last_error"`
	CreatedAt   time.Time    `json:"created_at"`
	SentAt      *time.Time   `json:"sent_at"`
	FinishedAt  *time.Time   `json:"finished_at"`
}

// printable clamps a time to the years that JSON can show. A producer may write
// any, even infinity.
func printable(column string) string {
	return fmt.Sprintf(`CASE WHEN %[1]s > '9999-01-01Z' THEN '9999-01-01Z' WHEN %[1]s < '0001-01-02Z' THEN '0001-01-02Z' ELSE %[1]s END`, column)
}

var summaryColumns = `m.id, m.dedupe_key, m.destination, m.state, m.attempts, m.provider_id, m.error_code, m.last_error, ` +
	printable("m.created_at") + `, m.sent_at, m.finished_at`

// Filter picks messages. Its zero value picks all.
type Filter struct {
	State       dedupe.State
	Destination string
	// Key is a glob: * is any text, and ? any one character.
	Key string
	// Customer finds the charges to a customer that have been tried.
	Customer string
	// NeedsApproval finds only the messages that wait for one. Customer then finds those too.
	NeedsApproval bool
	// Since is the earliest created_at.
	Since time.Time
	// FewKeys says that FewKeysLike holds for Key, so that sorting every match is cheap.
	FewKeys bool
}

// InKeyOrder reports whether List goes by key, and not by age.
func (f Filter) InKeyOrder() bool {
	return f.Key != "" && f.Customer == "" && !f.NeedsApproval && !f.FewKeys && (f.State == "" || f.State == dedupe.StateSent)
}

// MostKeysSorted is how many keys a search may read in order to put the newest first.
const MostKeysSorted = 10_000

// FewKeysLike reports whether at most MostKeysSorted keys start as a glob does, before its first wildcard.
func (s *Store) FewKeysLike(ctx context.Context, glob string) (bool, error) {
	if at := strings.IndexAny(glob, "*?"); at >= 0 {
		glob = glob[:at]
	}
	few, err := Value[bool](ctx, s, `
		SELECT count(*) <= $2 FROM (SELECT FROM outbox.messages WHERE dedupe_key LIKE $1 ORDER BY dedupe_key LIMIT $2 + 1) found`,
		likePattern(glob+"*"), MostKeysSorted)
	if errors.Is(err, ErrUnstorable) {
		return true, nil
	}
	return few, err
}

// List returns up to limit messages that match, newest first, starting after the
// message with the key `after` if that is not empty. A search by key among sent
// messages, or among all, is in descending order of key instead, which its index gives,
// unless the filter has FewKeys.
func (s *Store) List(ctx context.Context, f Filter, after string, limit int) ([]Summary, error) {
	args := pgx.NamedArgs{
		"state": f.State, "destination": f.Destination, "key": likePattern(f.Key), "customer": f.Customer,
		"since": f.Since, "after": after, "limit": limit,
	}
	where := []string{"true"}
	for _, c := range []struct {
		wanted bool
		sql    string
	}{
		{f.State != "", "m.state = @state"},
		{f.Destination != "", "m.destination = @destination"},
		{f.Key != "", "m.dedupe_key LIKE @key"},
		{!f.Since.IsZero(), "m.created_at >= @since"},
		{f.Customer != "" && f.NeedsApproval, "a.customer = @customer"},
		{f.Customer != "" && !f.NeedsApproval, "m.id = ANY (ARRAY(SELECT message_id FROM outbox.charges WHERE customer = @customer))"},
	} {
		if c.wanted {
			where = append(where, c.sql)
		}
	}

	if !f.Since.IsZero() && f.Customer == "" && f.State != dedupe.StatePending {
		floor, err := s.firstSince(ctx, f.Since)
		if err != nil {
			return nil, err
		}
		where, args["floor"] = append(where, "m.id >= @floor"), floor
	}

	// The form of the query makes each search start from its narrowest index. The
	// planner's statistics cannot be trusted to, on a table that changes this fast.
	from, order, cursor := `outbox.messages m`, `m.id`, `(SELECT id FROM outbox.messages WHERE dedupe_key = @after)`
	switch {
	case f.NeedsApproval:
		from, order = waitingSQL+`, LATERAL (SELECT * FROM outbox.messages WHERE id = a.message_id OFFSET 0) m`, `a.message_id`
	case f.Customer != "":
	case f.FewKeys:
		from = `(SELECT * FROM outbox.messages WHERE dedupe_key LIKE @key ORDER BY dedupe_key OFFSET 0) m`
	case f.State == dedupe.StatePending:
		from, order = `outbox.queue q, LATERAL (SELECT * FROM outbox.messages WHERE id = q.message_id OFFSET 0) m`, `q.message_id`
		if f.Destination != "" {
			where = append(where, "q.destination = @destination")
		}
	case f.InKeyOrder():
		order, cursor = `k.dedupe_key`, `@after`
		if f.Destination == "" && f.Since.IsZero() {
			from = `outbox.messages k, LATERAL (SELECT * FROM outbox.messages WHERE dedupe_key = k.dedupe_key OFFSET 0) m`
			where = append(where, "k.dedupe_key LIKE @key")
		} else {
			order = `m.dedupe_key`
		}
	}
	if after != "" {
		where = append(where, order+" < "+cursor)
	}
	found, err := queryWithin(ctx, s, searchTimeout, pgx.RowToStructByPos[Summary],
		`SELECT `+summaryColumns+` FROM `+from+` WHERE `+strings.Join(where, " AND ")+` ORDER BY `+order+` DESC LIMIT @limit`, args)
	if errors.Is(err, ErrUnstorable) {
		return nil, nil // No row can have the text that was asked for.
	}
	return found, err
}

// Ago is the database's time, less an age.
func (s *Store) Ago(ctx context.Context, age time.Duration) (time.Time, error) {
	return Value[time.Time](ctx, s, `SELECT now() - $1::interval`, age)
}

// firstSince returns an id below which no message was created since a time.
// Without it, a search that cannot fill its page would walk back through the
// whole ledger. Where many messages are that recent, it gives up and returns 0.
func (s *Store) firstSince(ctx context.Context, since time.Time) (id int64, err error) {
	const many = 200_000
	var batch pgx.Batch
	batch.Queue(`SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)`)
	batch.Queue(s.sql(`
		SELECT CASE WHEN count(*) = $2 THEN 0 ELSE coalesce(min(id), $3) END
		FROM (SELECT id FROM outbox.messages WHERE created_at >= $1 LIMIT $2) recent`), since, many, int64(math.MaxInt64),
	).QueryRow(func(row pgx.Row) error { return row.Scan(&id) })
	err = s.call(ctx, searchTimeout, func(ctx context.Context) error { return s.pool.SendBatch(ctx, &batch).Close() })
	return id, err
}

// searchTimeout leaves room for a glob that starts with a wildcard, which reads every key.
const searchTimeout = time.Minute

var likePattern = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, `*`, `%`, `?`, `_`).Replace
