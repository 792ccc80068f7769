package outbox

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// LaneAction is something that an operator does to a destination or an endpoint.
type LaneAction string

// The actions on a lane.
const (
	PauseLane  LaneAction = "pause"
	ResumeLane LaneAction = "resume"
	// ProbeLane brings a hold's next probe forward. Unlike ResumeLane, it ends no pause.
	ProbeLane LaneAction = "probe"
)

// LaneVersion is when a lane was stopped and started, in microseconds since 1970.
// PausedAt and HeldAt are 0 while it is not, and the others until that first happens.
type LaneVersion struct{ PausedAt, ResumedAt, HeldAt, ProbeAskedAt int64 }

func microseconds(column string) string {
	return `coalesce(floor(extract(epoch FROM ` + column + `) * 1000000)::bigint, 0)`
}

// laneVersionColumns are the LaneVersion of the lane l.
var laneVersionColumns = microseconds("l.paused_at") + ", " + microseconds("l.resumed_at") + ", " +
	microseconds("l.held_since") + ", " + microseconds("l.probe_asked_at")

// LaneVersion returns the zero value for a destination that has no lane yet. It also
// reports whether the destination is known: an endpoint by its row, since a lane may
// outlast a removed one, and any other by a lane or a message.
func (s *Store) LaneVersion(ctx context.Context, destination string) (v LaneVersion, known bool, _ error) {
	row, err := first(Query(ctx, s, pgx.RowToStructByPos[struct {
		LaneVersion
		Known bool
	}], `
		SELECT `+laneVersionColumns+`,
		       CASE WHEN $2 THEN EXISTS (SELECT FROM outbox.endpoints WHERE id = $1)
		            ELSE l.destination IS NOT NULL OR EXISTS (SELECT FROM outbox.wake WHERE destination = $1) END
		FROM (SELECT) one LEFT JOIN outbox.lanes l ON l.destination = $1`, destination, IsEndpoint(destination)))
	return row.LaneVersion, row.Known, err
}

// LaneVersions returns the version of each lane that is not an endpoint's.
func (s *Store) LaneVersions(ctx context.Context) (map[string]LaneVersion, error) {
	rows, err := Query(ctx, s, pgx.RowToStructByPos[struct {
		Destination string
		LaneVersion
	}], `SELECT destination, `+laneVersionColumns+` FROM outbox.lanes l WHERE NOT starts_with(destination, 'ep_')`)
	all := make(map[string]LaneVersion, len(rows))
	for _, row := range rows {
		all[row.Destination] = row.LaneVersion
	}
	return all, err
}

// ChangeLaneAt applies an action only if the lane is at a version, and otherwise returns ErrMoved.
func (s *Store) ChangeLaneAt(ctx context.Context, destination string, action LaneAction, v LaneVersion) error {
	var sql string
	switch action {
	case PauseLane:
		sql = `INSERT INTO outbox.lanes AS l (destination, paused_at) VALUES ($1, now()) ON CONFLICT (destination) DO UPDATE SET paused_at = now()`
	case ResumeLane:
		sql = `UPDATE outbox.lanes l SET paused_at = NULL, held_until = CASE WHEN held_since IS NOT NULL THEN now() END`
	case ProbeLane:
		sql = `UPDATE outbox.lanes l SET held_until = now(), probe_asked_at = clock_timestamp()`
	}
	changed, err := s.Exec(ctx, sql+` WHERE l.destination = $1 AND (`+laneVersionColumns+`) = ($2, $3, $4, $5)`,
		destination, v.PausedAt, v.ResumedAt, v.HeldAt, v.ProbeAskedAt)
	switch {
	case err != nil:
		return err
	case changed == 0:
		return ErrMoved
	case action == PauseLane:
		return nil
	}
	return s.endIdleHold(ctx, destination)
}
