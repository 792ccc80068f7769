package outbox

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// NeedsApproval is the error_code of a pending charge or retry that is over a limit.
const NeedsApproval = "needs_approval"

// waitingSQL gives the rows a of outbox.approvals whose messages wait for a person. It repeats
// outbox.needs_approval, which a role that can only read may not call.
const waitingSQL = `(SELECT * FROM outbox.approvals w WHERE approved_at IS NULL
	AND EXISTS (SELECT FROM outbox.queue WHERE message_id = w.message_id AND NOT watched OFFSET 0)) a`

// ApprovalKind is what some messages that need approval have in common.
type ApprovalKind struct {
	Destination string `json:"destination"`
	Currency    string `json:"currency"`
	// Rules names those that they are over, such as "max_amount, max_total".
	Rules string `json:"rules"`
}

// ApprovalsVersion names the messages of one kind that waited at some moment.
type ApprovalsVersion struct {
	// Newest is when the last of them began to wait, in microseconds. Digest is a hash of them all.
	Newest, Digest int64
}

// Approvals is the messages of one kind that need approval.
type Approvals struct {
	ApprovalKind
	Messages int64 `json:"messages"`
	// Total is in the currency's smallest unit, as digits, since it may not fit an int64.
	Total string `json:"total"`
	// Key is that of the oldest.
	Key     string           `json:"key"`
	Version ApprovalsVersion `json:"-"`
}

const (
	askedSQL  = `(extract(epoch FROM a.asked_at) * 1000000)::bigint`
	digestSQL = `bit_xor(hashtextextended(a.message_id::text, ` + askedSQL + `))`
	rulesSQL  = `array_to_string(a.rules, ', ')`
	ofKindSQL = `a.destination = $1 AND a.currency = $2 AND ` + rulesSQL + ` = $3`
)

// Approvals sums up what waits for a person. Its cost follows the number of such messages.
func (s *Store) Approvals(ctx context.Context) ([]Approvals, error) {
	return Query(ctx, s, func(row pgx.CollectableRow) (a Approvals, err error) {
		return a, row.Scan(&a.Destination, &a.Currency, &a.Rules, &a.Messages, &a.Total, &a.Key, &a.Version.Newest, &a.Version.Digest)
	}, `
		SELECT destination, currency, rules, messages, total, coalesce((SELECT dedupe_key FROM outbox.messages WHERE id = oldest), ''), newest, digest
		FROM (SELECT destination, currency, `+rulesSQL+` AS rules, count(*) AS messages, coalesce(sum(amount), 0)::text AS total,
		             min(message_id) AS oldest, max(`+askedSQL+`) AS newest, `+digestSQL+` AS digest
		      FROM `+waitingSQL+` GROUP BY 1, 2, 3) kinds
		ORDER BY 1, 2, 3`)
}

// Approval is one message that needs approval.
type Approval struct {
	ID       int64
	Key      string
	Customer string
	// Amount is nil if it could not be told.
	Amount  *int64
	Reason  string
	AskedAt time.Time
}

// ApprovalsOf lists up to limit messages of one kind with ids above after, oldest first. It
// leaves out those that began to wait after a version.
func (s *Store) ApprovalsOf(ctx context.Context, kind ApprovalKind, v ApprovalsVersion, after int64, limit int) ([]Approval, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Approval], `
		SELECT message_id, m.dedupe_key, customer, amount, reason, asked_at
		FROM (SELECT * FROM `+waitingSQL+` WHERE `+ofKindSQL+` AND `+askedSQL+` <= $4 AND message_id > $5 ORDER BY message_id LIMIT $6) page,
		     LATERAL (SELECT dedupe_key FROM outbox.messages WHERE id = message_id OFFSET 0) m
		ORDER BY message_id`, kind.Destination, kind.Currency, kind.Rules, v.Newest, after, limit)
}

// ApprovalsAt is what is left of the messages that a version names.
type ApprovalsAt struct {
	// Keys are oldest first, and Total is as in Approvals.
	Keys  []string
	Total string
	// Same means that none has ended its wait, and that the version missed none.
	Same bool
}

// ApprovalsAt leaves out the messages that began to wait after the version.
func (s *Store) ApprovalsAt(ctx context.Context, kind ApprovalKind, v ApprovalsVersion) (ApprovalsAt, error) {
	return first(Query(ctx, s, pgx.RowToStructByPos[ApprovalsAt], `
		SELECT coalesce(array_agg(m.dedupe_key ORDER BY message_id), '{}'), coalesce(sum(amount), 0)::text, `+digestSQL+` IS NOT DISTINCT FROM $5
		FROM `+waitingSQL+`, LATERAL (SELECT dedupe_key FROM outbox.messages WHERE id = message_id OFFSET 0) m
		WHERE `+ofKindSQL+` AND `+askedSQL+` <= $4`, kind.Destination, kind.Currency, kind.Rules, v.Newest, v.Digest))
}

// Verdict is a person's decision on messages that need approval.
type Verdict struct {
	// Action is Approve, Cancel or CancelReplaceable.
	Action        Action
	Keys          []string
	Reason, Actor string
	// AskedBy, unless 0, leaves alone a message that began to wait after this many microseconds.
	AskedBy int64
	// States, unless empty, leaves a message in any other state alone.
	States []dedupe.State
	DryRun bool
}

// Decided is what a verdict did to one message, and the amount that it was about.
type Decided struct {
	Effect
	Amount   int64
	Currency string
}

// Decide carries out a verdict as Apply does a request.
func (s *Store) Decide(ctx context.Context, v Verdict) ([]Decided, error) {
	return togetherOrSingly(v.Keys, func(keys []string, lockTimeout string) ([]Decided, error) {
		v.Keys = keys
		return s.decideAll(ctx, v, lockTimeout)
	}, func(locked Effect) Decided { return Decided{Effect: locked} })
}

func (s *Store) decideAll(ctx context.Context, v Verdict, lockTimeout string) (all []Decided, _ error) {
	act, args := `outbox.`+pgx.Identifier{string(v.Action)}.Sanitize()+`(key)`, []any{string(v.Action), v.Keys, v.States, v.AskedBy}
	if v.DryRun {
		act = `outbox.refusal($1, key) IS NULL`
	} else if v.Action == Approve {
		act, args = `outbox.approve(key, $5, nullif($6, ''))`, append(args, Prose(v.Reason), Prose(v.Actor))
	}
	err := s.call(ctx, bulkTimeout, func(ctx context.Context) error {
		return s.withProse(args, func(args []any) error {
			var batch pgx.Batch
			batch.Queue(`SELECT set_config('lock_timeout', $1, true), set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)`, lockTimeout)
			if !v.DryRun {
				// Locked first, so that the amounts read below are those that the verdict applies to.
				batch.Queue(s.sql(`SELECT outbox.lock_queued($1)`), v.Keys)
			}
			batch.Queue(s.sql(`
				WITH asked AS MATERIALIZED (
					SELECT key, n, m.state, a.amount, a.currency, a.approved_at IS NOT NULL AS approved,
					       coalesce(m.state <> ALL (nullif($3::text[], '{}')), false) AS excluded,
					       $4::bigint <> 0 AND (a.approved_at IS NULL AND `+askedSQL+` <= $4) IS NOT TRUE AS unseen
					FROM unnest($2::text[]) WITH ORDINALITY k (key, n)
					LEFT JOIN LATERAL (SELECT id, state FROM outbox.messages WHERE dedupe_key = key OFFSET 0) m ON true
					LEFT JOIN LATERAL (SELECT * FROM outbox.approvals WHERE message_id = m.id OFFSET 0) a ON true
				), done AS MATERIALIZED (
					SELECT *, CASE WHEN excluded OR unseen THEN false ELSE `+act+` END AS changed FROM asked
				)
				SELECT key, changed,
				       CASE WHEN changed THEN '' WHEN excluded THEN 'it is ' || state WHEN unseen THEN 'it changed meanwhile'
				            ELSE coalesce(outbox.refusal($1, key), 'it changed meanwhile') END,
				       NOT changed AND $1 = 'approve' AND coalesce(approved AND state = 'pending' OR state = ANY ('{sent,processing,declined}') AND EXISTS (
				           SELECT FROM outbox.journal
				           WHERE message_id = (SELECT id FROM outbox.messages WHERE dedupe_key = key) AND outcome = 'approve'), false),
				       coalesce(amount, 0), coalesce(currency, '')
				FROM done ORDER BY n`), args...).Query(func(rows pgx.Rows) (err error) {
				all, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Decided])
				return err
			})
			return s.pool.SendBatch(ctx, &batch).Close()
		})
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}
