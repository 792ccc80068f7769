package ops

import (
	"context"
	"log/slog"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// mendPatience keeps an application's long transaction from delaying a daemon's start.
const mendPatience = 10 * time.Second

// Mend puts right what it can of the schema, for a daemon that migrates as it starts.
// A failure is only logged, since the daemon may well work. Warnings reports what is left.
func Mend(ctx context.Context, store *outbox.Store, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, mendPatience)
	defer cancel()
	repairs, err := store.Mend(ctx)
	for _, f := range repairs.Mended {
		log.Info("mended the schema", "problem", f.Problem)
	}
	if err != nil {
		log.Warn("cannot mend the schema; run: dispatcher migrate", "error", err)
	}
}
