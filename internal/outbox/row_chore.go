package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// rowChore is housekeeping that changes many rows, a batch at a time. A row that is locked, or
// that an application's trigger refuses, is left for the next turn and stops no other.
// K is what names a row.
type rowChore[K any] struct {
	// list yields the next batch, in a steady order. Its last argument is how many rows to
	// pass over: those that earlier batches left.
	list     string
	listArgs []any
	// change takes a batch as its first argument. It checks each row again, skips those that
	// are locked, and yields how many it has taken off the list.
	change     string
	changeArgs []any
	// gentle makes it rest twice as long as it works, to leave the database to delivery.
	gentle bool

	changed, refused int
	// refusal is the database's error for the first refused row.
	refusal error
}

// run returns how many rows were changed. A lock is no error, but a refusal is.
func (c *rowChore[K]) run(ctx context.Context, s *Store) (int, error) {
	err := c.batches(ctx, s)
	if Locked(err) {
		err = nil
	}
	if err == nil && c.refused > 0 {
		err = fmt.Errorf("the database refused to change %d of the rows: %w", c.refused, c.refusal)
	}
	return c.changed, err
}

func (c *rowChore[K]) batches(ctx context.Context, s *Store) error {
	for listed := 0; ; {
		began := time.Now()
		batch, err := QueryYielding(ctx, s, pgx.RowTo[K], c.list, append(slices.Clip(c.listArgs), listed-c.changed)...)
		if err != nil || len(batch) == 0 {
			return err
		}
		listed += len(batch)
		if err := c.try(ctx, s, batch); err != nil {
			// What fails with no row at all, such as a locked table, would fail for each.
			if err := c.try(ctx, s, []K{}); err != nil {
				return err
			}
			if err := c.halve(ctx, s, batch, err); err != nil {
				return err
			}
		}
		if c.gentle {
			duration.Sleep(ctx, 2*time.Since(began))
		}
	}
}

func (c *rowChore[K]) try(ctx context.Context, s *Store, batch []K) error {
	n, err := first(QueryYielding(ctx, s, pgx.RowTo[int], c.change, append([]any{batch}, c.changeArgs...)...))
	c.changed += n
	return err
}

// halve splits a batch that failed until each row that is to blame stands alone.
func (c *rowChore[K]) halve(ctx context.Context, s *Store, batch []K, cause error) error {
	switch {
	case ctx.Err() != nil || Unreachable(cause):
		return cause
	case len(batch) > 1:
		for half := range slices.Chunk(batch, (len(batch)+1)/2) {
			if err := c.try(ctx, s, half); err != nil {
				if err := c.halve(ctx, s, half, err); err != nil {
					return err
				}
			}
		}
	case !Locked(cause):
		c.refused++
		c.refusal = cmp.Or(c.refusal, cause)
	}
	return nil
}
