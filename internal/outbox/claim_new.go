package outbox

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// ClaimNew takes at most mostNew messages, of at most largestNew bytes each. The SQL has the second figure too.
const mostNew, largestNew = 4, 8 << 10

const claimNewSQL = `SELECT lane, bytes, was_due_at, claimed_at, (loaded).* FROM outbox.claim_new($1, $2, $3, $4)`

// ClaimNew is the short claim of migrations/routines/claim_new.sql. Its messages need no Load.
// Left means that it has left something for Store.Claim. It cannot see work that has merely come due.
//
// It runs on the listener's connection. The ring has just woken that session, and no
// pooler is in the way, so it keeps its settings and its prepared statement.
func (l *Listener) ClaimNew(ctx context.Context, plan Plan) (claimed []*Message, left bool, _ error) {
	var names []string
	var leases []time.Duration
	most := mostNew
	for name, want := range plan.Destinations {
		if want.Rate == 0 {
			names, leases, most = append(names, name), append(leases, seconds(want.Lease)), min(most, want.Room)
		}
	}
	token, asked := rand.Int64(), time.Now()
	var (
		lease   = Message{token: token, Asked: asked, Attempts: 1, Plain: true}
		wasDue  pgtype.Timestamptz
		row     loaded
		columns = append([]any{&lease.Destination, &lease.Size, &wasDue, &lease.Claimed}, row.columns()...)
	)
	err := l.call(ctx, func(ctx context.Context) error {
		rows, _ := l.conn.Query(ctx, l.store.sql(claimNewSQL), token, most, names, leases) // Its error comes from rows.Err.
		defer rows.Close()
		for rows.Next() {
			if left = rows.RawValues()[0] == nil; !left && rows.Scan(columns...) == nil {
				m := lease
				m.ID, m.wasDue = row.id, moment(wasDue)
				row.fill(&m)
				claimed = append(claimed, &m)
			}
		}
		return rows.Err()
	})
	if err != nil {
		// The rows arrive before the commit, which can still fail.
		return nil, false, err
	}
	l.store.noteClaimed(len(claimed))
	return claimed, left, nil
}

// looksPlain gives Message.Plain for a lease that has just been read. An ordering key shows only after Load.
func looksPlain(m *Message) bool {
	return m.Attempts == 1 && m.Waits == 0 && m.Size <= largestNew && m.NextSlotIn == 0 && !IsEndpoint(m.Destination)
}
