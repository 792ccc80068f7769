package outbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// LargePayload is the size above which a payload counts against Plan.Bytes. Smaller
// ones are limited only by their number. The SQL has it as outbox.large_payload_bytes.
const LargePayload = 32 << 10

// Plan says what a process has room for. It is the argument of outbox.claim_due.
type Plan struct {
	// Bytes is the room left for large payloads.
	Bytes int64 `json:"bytes"`
	// Destinations has the configured destinations that can take more.
	Destinations map[string]Want `json:"lanes"`
	// Endpoints has the rate, lease and free slots of all endpoints, and the room
	// of each that BusyEndpoints does not list.
	Endpoints Want `json:"endpoints"`
	// BusyEndpoints has endpoints that the process is sending to.
	BusyEndpoints map[string]Holding `json:"busy"`
	Tenants       Sharing            `json:"tenants"`
	// Careful makes a destination whose claim raises an error fail alone. That costs
	// a subtransaction for each destination.
	Careful bool `json:"careful"`
}

// Want is a process's room for one destination.
type Want struct {
	// Room is the most messages to claim.
	Room int `json:"room"`
	// Bytes adds up the large payloads that the process has already.
	Bytes int64   `json:"bytes"`
	Rate  float64 `json:"rate"`
	// Lease is in seconds.
	Lease float64 `json:"lease,omitempty"`
	// Free is the number of slots left for all endpoints together.
	Free int `json:"free"`
}

// Holding is what a process has in hand for one endpoint, or for one tenant.
type Holding struct {
	// Room is the most messages to claim.
	Room int `json:"room"`
	// Claimed counts the messages that the process has already, and Bytes adds up
	// the large ones among them.
	Claimed int   `json:"held,omitzero"`
	Bytes   int64 `json:"bytes,omitzero"`
}

// Sharing says how tenants share the endpoints' room. It names each by its Message.Tenant.
type Sharing struct {
	Slots Share `json:"slots"`
	Bytes Share `json:"bytes"`
	// Busy has tenants that the process is sending to.
	Busy map[int64]Holding `json:"busy"`
	// After is the tenant that had the last turn.
	After int64 `json:"after"`
	// Recent has up to two tenants that got messages lately. Any other's turn is kept short for their sake.
	Recent []int64 `json:"recent,omitempty"`
}

// Share is the rule for sharing slots, or bytes.
type Share struct {
	// Level is the most that one tenant may hold.
	Level int64 `json:"level"`
	// Reserve is kept free for the tenants that hold little.
	Reserve int64 `json:"reserve"`
}

// leaseColumns are those of the SQL type outbox.lease, which Claim and
// LeaseOverdue both yield.
const leaseColumns = `message_id, destination, size, attempts, waits, lost_leases, probe, tried_for,
	was_due_at, claimed_at, next_slot_in, doubt_until, permit_until, caution, heard_id, tenant_key`

// News is what a claim tells besides its leases.
type News struct {
	// More means that claiming again at once may find other messages.
	More bool
	// Removed has the removed endpoints that still have messages.
	Removed []string
	// Refused has the error of each destination that failed in a careful claim.
	Refused map[string]error
	// LastTurn is the tenant that had the claim's last turn, or else the plan's After.
	LastTurn int64
	// ShortOfMemory means that some tenant found no room for its first large payload.
	ShortOfMemory bool
}

// Claim commits leases on due rows. The messages still need Load. It asks about the stamp
// before it locks a lane, and so learns of another environment even while nothing is due.
func (s *Store) Claim(ctx context.Context, plan Plan) ([]*Message, News, error) {
	token := rand.Int64()
	ctx, lease := scanLease(ctx, token)
	news := News{Refused: map[string]error{}, LastTurn: plan.Tenants.After}
	claimed, err := Query(ctx, s, func(row pgx.CollectableRow) (*Message, error) {
		if row.RawValues()[0] != nil {
			news.More = true
			return lease(row)
		}
		return nil, news.scan(row)
	}, `SELECT `+leaseColumns+` FROM outbox.claim_due($1, $2) WHERE outbox.check_environment(true)`, token, plan)
	if err != nil {
		return nil, News{}, err
	}
	claimed = slices.DeleteFunc(claimed, func(m *Message) bool { return m == nil })
	s.noteClaimed(len(claimed))
	return claimed, news, nil
}

// scan reads a row of outbox.lease that has no id. The top of outbox.claim_due lists the kinds.
func (n *News) scan(row pgx.CollectableRow) error {
	var destination, refusal pgtype.Text
	var size, tenant pgtype.Int8
	switch err := row.Scan(nil, &destination, &size, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, &refusal, nil, &tenant); {
	case err != nil:
		return err
	case refusal.Valid:
		n.Refused[destination.String] = errors.New(refusal.String)
	case destination.Valid:
		n.Removed = append(n.Removed, destination.String)
	case tenant.Valid:
		n.LastTurn, n.ShortOfMemory = tenant.Int64, size.Valid
	default:
		n.More = true
	}
	return nil
}

// CancelRemoved cancels up to so many waiting messages of an endpoint, unless it has been added again.
func (s *Store) CancelRemoved(ctx context.Context, endpoint string, most int) error {
	_, err := s.Exec(ctx, `SELECT outbox.cancel_backlog($1, $2) WHERE NOT EXISTS (SELECT FROM outbox.endpoints WHERE id = $1)`, endpoint, most)
	return err
}

// scanLease reads rows of outbox.lease, from a query that is made with the context that it returns.
// Message.Asked is when that query was sent. With the wait for a connection in it, Message.Now would run ahead.
func scanLease(ctx context.Context, token int64) (context.Context, pgx.RowToFunc[*Message]) {
	asked := time.Now()
	var (
		triedFor                            float64
		slotIn                              pgtype.Float8
		wasDue, claimed, doubtUntil, permit pgtype.Timestamptz
		caution, heard                      pgtype.Text
		tenant                              pgtype.Int8
	)
	return context.WithValue(ctx, sentAtKey{}, &asked), func(row pgx.CollectableRow) (*Message, error) {
		m := &Message{token: token, Asked: asked}
		err := row.Scan(&m.ID, &m.Destination, &m.Size, &m.Attempts, &m.Waits, &m.LostLeases, &m.Probe, &triedFor,
			&wasDue, &claimed, &slotIn, &doubtUntil, &permit, &caution, &heard, &tenant)
		m.TriedFor, m.NextSlotIn = seconds(triedFor), seconds(slotIn.Float64)
		m.wasDue, m.Claimed, m.DoubtUntil, m.PermitUntil = moment(wasDue), moment(claimed), moment(doubtUntil), moment(permit)
		m.Caution, m.ProviderID, m.Tenant = dedupe.Caution(caution.String), heard.String, tenant.Int64
		m.Plain = looksPlain(m)
		return m, err
	}
}

// Extend renews a lease, and reports whether this process still owned it. It fails
// if the row is locked, since waiting would take a connection from other work.
func (s *Store) Extend(ctx context.Context, m *Message, lease time.Duration) (bool, error) {
	changed, err := s.Exec(ctx, `
		UPDATE outbox.queue SET due_at = greatest(due_at, clock_timestamp() + $3)
		WHERE message_id = (SELECT message_id FROM outbox.queue WHERE message_id = $1 AND lease_id = $2 FOR UPDATE NOWAIT)`, m.ID, m.token, lease)
	return changed == 1, err
}

// Reserve takes the destination's next free slot under its rate, and returns
// how long to wait for it.
func (s *Store) Reserve(ctx context.Context, destination string, rate float64) (time.Duration, error) {
	wait, err := Value[float64](ctx, s, `SELECT * FROM outbox.reserve_slot($1, $2)`, destination, rate)
	return seconds(wait), err
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// moment maps null to the zero time, and keeps other times, the infinities too,
// within a range that is safe to compute with.
func moment(t pgtype.Timestamptz) time.Time {
	switch {
	case !t.Valid:
		return time.Time{}
	case t.InfinityModifier == pgtype.Infinity || t.Time.After(farFuture):
		return farFuture
	case t.InfinityModifier == pgtype.NegativeInfinity || t.Time.Unix() < 0:
		return time.Unix(0, 0)
	}
	return t.Time
}

var farFuture = time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)
