package jobs

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestResultIsRetriedOnlyWhileTheDatabaseIsUnreachable(t *testing.T) {
	t.Parallel()
	outage, refused := io.ErrUnexpectedEOF, &pgconn.PgError{Code: "42501"}
	for name, c := range map[string]struct {
		// replies are the errors of the writes in turn. The last one repeats.
		replies []error
		writes  int
	}{
		"brief outage":    {[]error{outage, outage, nil}, 3},
		"period was lost": {[]error{outage, ErrLost}, 2},
		"refused":         {[]error{refused}, 1},
		// Waits of 1/4, 1/2, 1, 2 and then 4 seconds fit this many into a minute.
		"endless outage": {[]error{outage}, 19},
	} {
		synctest.Test(t, func(t *testing.T) {
			writes := 0
			err := Runner{Log: slog.New(slog.DiscardHandler)}.persist(t.Context(), func(context.Context) error {
				writes++
				return c.replies[min(writes, len(c.replies))-1]
			})
			if want := c.replies[len(c.replies)-1]; !errors.Is(err, want) || writes != c.writes {
				t.Errorf("%s: %d writes ended in %v, want %d and %v", name, writes, err, c.writes, want)
			}
		})
	}
}
