package hooks

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// quiet logs one kind of warning once a minute at most. Anyone can cause a refusal, and
// one fault can fail thousands of events.
type quiet struct {
	mu   sync.Mutex
	last time.Time
}

func (q *quiet) warn(log *slog.Logger, message string, attrs ...slog.Attr) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.last.IsZero() || time.Since(q.last) >= time.Minute {
		q.last = time.Now()
		log.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	}
}
