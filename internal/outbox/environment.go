package outbox

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
)

// otherEnvironmentCode is what outbox.check_environment raises.
const otherEnvironmentCode = "OB0EN"

// ErrOtherEnvironment means that the outbox's stamp forbids this process to act on it.
var ErrOtherEnvironment = errors.New("the outbox belongs to another environment")

// Stamp says which environment an outbox belongs to. It is zero for an outbox with no stamp.
type Stamp struct {
	Name string    `json:"name"`
	At   time.Time `json:"stamped_at"`
	// CopiedFrom is empty unless the outbox was marked as a copy.
	CopiedFrom string `json:"copied_from"`
	// CopiedThrough is the highest id of a message that came with the copy.
	CopiedThrough int64 `json:"-"`
	// Marking means that the marking has begun and not finished.
	Marking bool `json:"-"`
}

func (s Stamp) String() string {
	if s.CopiedFrom == "" {
		return s.Name
	}
	return fmt.Sprintf("%s, marked as a copy of %s at %s", s.Name, s.CopiedFrom, s.At.UTC().Format(time.RFC3339))
}

// Conflict returns why a process of that environment may not act on the outbox, or nil.
// It only explains: outbox.check_environment is what enforces it, in the same words.
func (s Stamp) Conflict(environment string) error {
	mine := "none"
	if environment != "" {
		mine = strconv.Quote(environment)
	}
	switch {
	case s.Marking:
		return &oneLine{fmt.Sprintf("the outbox is being marked as a copy for the environment %q, so nothing is sent; "+
			"if that was cut short, run again: dispatcher mark-copy --from %s", s.Name, s.CopiedFrom), ErrOtherEnvironment}
	case s.Name != "" && s.Name != environment:
		return &oneLine{fmt.Sprintf("the outbox belongs to the environment %[1]q and this process has %[2]s, so it sends nothing; "+
			"if this is the database of %[1]q, set environment: %[1]s; "+
			"if it is a copy, give it an environment of its own and run: dispatcher mark-copy --from %[1]s", s.Name, mine), ErrOtherEnvironment}
	}
	return nil
}

// Environment is this process's, or empty if it has none.
func (s *Store) Environment() string { return s.pool.environment }

// ReadStamp returns the outbox's stamp.
func (s *Store) ReadStamp(ctx context.Context) (Stamp, error) {
	stamp, err := first(Query(ctx, s, pgx.RowToStructByPos[Stamp],
		`SELECT name, stamped_at, coalesce(copied_from, ''), copied_through, marking FROM outbox.environment`))
	if errors.Is(err, pgx.ErrNoRows) {
		return Stamp{}, nil
	}
	return stamp, err
}

// StampEnvironment stamps an outbox that has no stamp, if this process has an environment.
// It returns ErrOtherEnvironment if the outbox is another's.
func (s *Store) StampEnvironment(ctx context.Context) error {
	_, err := s.Exec(ctx, `SELECT outbox.stamp_environment()`)
	return err
}

// CheckEnvironment returns ErrOtherEnvironment if this process may make no request for the
// outbox. Whatever makes one without a claim calls it first.
func (s *Store) CheckEnvironment(ctx context.Context) error {
	stamp, err := s.ReadStamp(ctx)
	if err != nil {
		return err
	}
	return stamp.Conflict(s.Environment())
}

// CheckStamp is CheckEnvironment as a claim makes it: a process that has an environment
// is also refused by an outbox with no stamp.
func (s *Store) CheckStamp(ctx context.Context) error {
	_, err := s.Exec(ctx, `SELECT outbox.check_environment(true)`)
	return err
}
