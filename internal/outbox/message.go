package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// Message is a row that this process has leased.
type Message struct {
	ID          int64
	Destination string
	Size        int
	// Attempts includes the coming attempt if the message may repeat, since the
	// claim counts that. Otherwise it does so only after BeginAttempts.
	Attempts int
	// Waits is how many steps of backoff the message has taken.
	Waits int
	// Tenant stands for the tenant of its endpoint: it is the lane's tenant_key.
	Tenant int64
	// Probe is which probe of its held destination this is, or 0.
	Probe int
	// NextSlotIn is how long after the claim the destination's rate allows more.
	NextSlotIn time.Duration
	// Claimed is the database's time at the claim. Asked is this machine's, just before.
	Claimed, Asked time.Time

	// The rest is filled in by Load, which leaves Key empty if the row was deleted or the lease is gone.
	dedupe.Row
	Key         string
	Priority    int
	Ordered     bool
	Traceparent string
	ProviderID  string
	// Body is the frozen request if Frozen, and else the payload.
	Body   []byte
	Frozen bool
	// Endpoint is set for a row of outbox.endpoints that is enabled.
	Endpoint *Target
	// Unreadable says why the row's bytes are not text. Such a message is never sent.
	Unreadable error

	// token identifies the lease. Every write for the message must show it.
	token int64
	// wasDue is the message's place in the queue before the claim.
	wasDue time.Time
}

// Target is where and how an endpoint's webhooks are sent.
type Target struct {
	URL     string
	Secrets []string
	// Headers is the JSON of the extra headers, or empty.
	Headers string
}

// Fingerprint changes with the URL and with the headers. outbox.has_moved computes the same.
func (t *Target) Fingerprint() string {
	if t.Headers == "" {
		return dedupe.Hash(t.URL)
	}
	return dedupe.Hash(t.URL + " " + t.Headers)
}

// endpointPrefix starts the id of every endpoint, and the name of no configured destination.
const endpointPrefix = "ep_"

// IsEndpoint reports whether a destination names a row of outbox.endpoints.
func IsEndpoint(destination string) bool { return strings.HasPrefix(destination, endpointPrefix) }

// Now estimates the database's clock: its time at the claim, plus the time that has
// passed here. It errs late, so that a key's window never seems open when it has
// closed. It takes the wall clock or the monotonic one, whichever has moved
// further, because one can be set back and the other stops during a suspend.
func (m *Message) Now() time.Time {
	now := time.Now()
	return m.Claimed.Add(max(now.Sub(m.Asked), now.Round(0).Sub(m.Asked.Round(0))))
}

// Local turns a deadline by the database's clock into one by this machine's. It errs early.
func (m *Message) Local(t time.Time) time.Time {
	const century = 100 * 365 * 24 * time.Hour
	return m.Asked.Add(min(t.Sub(m.Claimed), century))
}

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
	var (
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
	)
	columns := []any{
		&id, &key, &state, &priority, &ordered, &created, &after, &before,
		&dueSince, &doubtSince, &trace, &providerID, &unanswered, &remembered, &supersedes, &credential, &frozen, &payload,
	}
	_, err := pgx.ForEachRow(rows, columns, func() error {
		m := byID[id]
		m.Key, m.State, m.Priority, m.Ordered = key, dedupe.State(state), priority, ordered
		m.CreatedAt, m.SendAfter, m.SendBefore, m.DueSince = moment(created), moment(after), moment(before), moment(dueSince)
		m.DoubtSince, m.Traceparent, m.Unanswered = moment(doubtSince), trace.String, unanswered && !doubtSince.Valid
		m.Remembered, m.Superseding = remembered, supersedes
		if providerID.Valid {
			m.ProviderID = providerID.String
		}
		m.Body, m.Frozen, m.Credential = payload, frozen != nil, credential.String
		if m.Frozen {
			m.Body = frozen
		}
		// Only a SQL_ASCII database, which checks nothing, gives bytes that are not UTF-8.
		if !utf8.ValidString(key) {
			m.Unreadable = errKeyNotUTF8
		}
		return nil
	})
	return err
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
