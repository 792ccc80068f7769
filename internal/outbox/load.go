package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// mostCopied is the size up to which a load goes through outbox.load_small.
const mostCopied = 256 << 10

const targetsSQL = `
	SELECT id, url, CASE WHEN previous_secret IS NOT NULL AND previous_secret_until > now()
	                     THEN ARRAY[secret, previous_secret] ELSE ARRAY[secret] END, coalesce(headers::text, '')
	FROM outbox.endpoints WHERE id = ANY ($1) AND disabled_at IS NULL`

// Load reads what a claim leaves out: the ledger's columns, the body and the endpoint.
func (s *Store) Load(ctx context.Context, messages []*Message) error {
	err := s.load(ctx, messages, true)
	if SQLState(err) != unconvertibleCode {
		return err
	}
	// Some row holds a byte that means nothing in the database's encoding. Halving finds it.
	if half := len(messages) / 2; half > 0 {
		return errors.Join(s.Load(ctx, messages[:half]), s.Load(ctx, messages[half:]))
	}
	messages[0].Unreadable = fmt.Errorf("the row has no form in UTF-8; check the client_encoding of what inserted it: %w", err)
	return s.load(ctx, messages, false)
}

func (s *Store) load(ctx context.Context, messages []*Message, texts bool) error {
	byID := make(map[int64]*Message, len(messages))
	ids := make([]int64, len(messages))
	var tokens []int64
	var endpoints []string
	var size int
	for i, m := range messages {
		byID[m.ID], ids[i] = m, m.ID
		size += m.Size
		if !slices.Contains(tokens, m.token) {
			tokens = append(tokens, m.token)
		}
		if IsEndpoint(m.Destination) && (i == 0 || m.Destination != messages[i-1].Destination) {
			endpoints = append(endpoints, m.Destination)
		}
	}

	loadSQL := `SELECT * FROM outbox.load_leased($1, $2, $3)`
	if size <= mostCopied {
		loadSQL = `SELECT * FROM outbox.load_small($1, $2, $3)`
	}
	var batch pgx.Batch
	batch.Queue(s.sql(loadSQL), ids, tokens, texts).Query(func(rows pgx.Rows) error { return scanLedger(rows, byID) })
	if len(endpoints) > 0 {
		batch.Queue(s.sql(targetsSQL), endpoints).Query(func(rows pgx.Rows) error { return scanTargets(rows, messages) })
	}
	return s.call(ctx, timeoutFor(size), func(ctx context.Context) error { return s.pool.SendBatch(ctx, &batch).Close() })
}

// timeoutFor adds a second for each MiB to the timeout of a call, for slow links.
func timeoutFor(bytes int) time.Duration { return callTimeout + time.Duration(bytes>>20)*time.Second }

func scanLedger(rows pgx.Rows, byID map[int64]*Message) error {
	var row loaded
	_, err := pgx.ForEachRow(rows, row.columns(), func() error {
		row.fill(byID[row.id])
		return nil
	})
	return err
}

// loaded is a row of the SQL type outbox.loaded.
type loaded struct {
	id                     int64
	key, state             string
	priority               int
	ordered, unanswered    bool
	remembered, supersedes bool
	created, after, before pgtype.Timestamptz
	dueSince, doubtSince   pgtype.Timestamptz
	trace, providerID      pgtype.Text
	credential             pgtype.Text
	frozen, payload        []byte
}

func (l *loaded) columns() []any {
	return []any{
		&l.id, &l.key, &l.state, &l.priority, &l.ordered, &l.created, &l.after, &l.before, &l.dueSince, &l.doubtSince,
		&l.trace, &l.providerID, &l.unanswered, &l.remembered, &l.supersedes, &l.credential, &l.frozen, &l.payload,
	}
}

func (l *loaded) fill(m *Message) {
	m.Key, m.State, m.Priority, m.Ordered = l.key, dedupe.State(l.state), l.priority, l.ordered
	m.CreatedAt, m.SendAfter, m.SendBefore, m.DueSince = moment(l.created), moment(l.after), moment(l.before), moment(l.dueSince)
	m.DoubtSince, m.Traceparent, m.Unanswered = moment(l.doubtSince), l.trace.String, l.unanswered && !l.doubtSince.Valid
	m.Remembered, m.Superseding = l.remembered, l.supersedes
	if l.providerID.Valid {
		m.ProviderID = l.providerID.String
	}
	m.Body, m.Frozen, m.Credential = l.payload, l.frozen != nil, l.credential.String
	if m.Frozen {
		m.Body = l.frozen
	}
	// Only a SQL_ASCII database, which checks nothing, gives bytes that are not UTF-8.
	if !utf8.ValidString(l.key) {
		m.Unreadable = errKeyNotUTF8
	}
}

var errKeyNotUTF8 = errors.New("dedupe_key is not valid UTF-8; insert the message again, under a key that is")

func scanTargets(rows pgx.Rows, messages []*Message) error {
	targets := map[string]*Target{}
	for rows.Next() {
		var id string
		var target Target
		if err := rows.Scan(&id, &target.URL, &target.Secrets, &target.Headers); err != nil {
			return err
		}
		targets[id] = &target
	}
	for _, m := range messages {
		m.Endpoint = targets[m.Destination]
	}
	return rows.Err()
}
