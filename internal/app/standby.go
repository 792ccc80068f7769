package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/outbox-dispatcher/dispatcher/internal/config"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/metrics"
	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const (
	// The pause between tries to start grows to longestStandbyPause, give or take a half.
	shortestStandbyPause, longestStandbyPause = 100 * time.Millisecond, 2 * time.Second
	// A migration that fails has kept producers waiting. The next one waits
	// migrationRestShare times as long as it took, up to longestMigrationRest.
	migrationRestShare, longestMigrationRest = 10, 30 * time.Second
)

var errStarting = errors.New("starting; the database has not been checked yet")

// standby takes a process to the point where it may deliver. While it cannot, the process
// either exits or stands by: healthy, not ready, and doing no chore. A daemon always stands
// by for an outbox of another environment. With Wait, it does for any fault of the database.
type standby struct {
	Options
	cfg   *config.Config
	store *outbox.Store
	site  *site
	// duties is what the process registers as its own.
	duties string

	// cause is why the process stands by, and nil unless it does.
	cause atomic.Pointer[error]
	// shutOut means that the outbox has been found to be another environment's.
	shutOut bool
	// migrated spares later tries the migration, and restUntil spaces out those that fail.
	migrated  bool
	restUntil time.Time
}

// await returns once the process has its ports and is registered.
func (s *standby) await(ctx context.Context) (*registrar, error) {
	if s.Wait {
		// The first try can take minutes, and a liveness probe must not end it.
		if err := s.standBy(ctx, errStarting); err != nil {
			return nil, err
		}
	}
	pauses := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(shortestStandbyPause), backoff.WithMaxInterval(longestStandbyPause), backoff.WithMaxElapsedTime(0))
	// The time of every try counts, since processes that stood by together also start together.
	for began := time.Now(); ; {
		registered, mayPass, err := s.try(ctx)
		if err == nil {
			s.store.NoteStart(time.Since(began))
			return registered, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if errors.Is(err, outbox.ErrOtherEnvironment) {
			s.shutOut, mayPass = true, !s.Drain
		}
		if !mayPass || !s.Wait && !s.shutOut {
			return nil, err
		}
		if failed := s.standBy(ctx, err); failed != nil {
			return nil, errors.Join(err, failed)
		}
		if !duration.Sleep(ctx, max(pauses.NextBackOff(), time.Until(s.restUntil))) {
			return nil, ctx.Err()
		}
	}
}

// try makes one attempt to start. An error that may pass needs no change to this process's configuration.
func (s *standby) try(ctx context.Context) (_ *registrar, mayPass bool, _ error) {
	if err := s.checkDatabase(ctx); err != nil {
		return nil, !errors.Is(err, outbox.ErrBadURL) && !errors.Is(err, outbox.ErrOnlyReader), err
	}
	// The ports come first, so that a daemon which cannot have them leaves no settings behind.
	if err := s.site.listen(ctx); err != nil {
		return nil, false, err
	}
	if err := s.site.listenInPublic(ctx); err != nil {
		return nil, false, err
	}
	registered := newRegistrar(s.cfg, s.store, s.Options, s.duties)
	err := registered.start(ctx)
	if err == nil {
		// The first stamp stops every process without it, so it waits until this one is sure to run.
		if err = s.store.StampEnvironment(ctx); err == nil {
			err = s.noteBatching(ctx)
		}
		if err == nil {
			return registered, false, nil
		}
		registered.stop(ctx)
	}
	s.site.leavePublic()
	return nil, !outbox.SettingsRefused(err), err
}

// noteBatching tells the database which destinations send batches, so that every backup from now on knows it.
func (s *standby) noteBatching(ctx context.Context) error {
	for _, d := range s.cfg.Destinations {
		err := s.store.NoteBatching(ctx, d.Name, d.Settings)
		for began := time.Now(); outbox.Locked(err) && time.Since(began) < registerFor; {
			err = s.store.NoteBatching(ctx, d.Name, d.Settings)
		}
		if err != nil {
			return fmt.Errorf("cannot note that %s sends batches: %w", d.Name, err)
		}
	}
	return nil
}

// checkDatabase fails unless the schema is new enough, this role can write to it, and the outbox is this environment's.
func (s *standby) checkDatabase(ctx context.Context) error {
	if s.shutOut {
		// A stamp that has gone is not taken for leave to start: a restore may be half done.
		if err := s.store.CheckStamp(ctx); err != nil {
			return err
		}
	}
	if s.Migrate && !s.migrated {
		began := time.Now()
		if _, err := s.store.Migrate(ctx); err != nil {
			if !outbox.Unreachable(err) {
				s.restUntil = time.Now().Add(min(migrationRestShare*time.Since(began), longestMigrationRest))
			}
			return err
		}
		ops.Mend(ctx, s.store, s.Log)
	}
	_, err := s.store.Check(ctx)
	if s.migrated = err == nil; err != nil {
		return err
	}
	if err := s.store.Ready(ctx); err != nil {
		return err
	}
	if err := s.store.CheckGrants(ctx); err != nil {
		return err
	}
	return s.store.CheckEnvironment(ctx)
}

// standBy makes the process healthy and not ready, and logs each cause once.
func (s *standby) standBy(ctx context.Context, cause error) error {
	last := s.cause.Swap(&cause)
	if last == nil {
		if err := s.site.listen(ctx); err != nil {
			return err
		}
		s.site.show(s.routes())
	}
	if last == nil || (*last).Error() != cause.Error() {
		level := slog.LevelError
		if errors.Is(cause, errStarting) {
			level = slog.LevelDebug
		}
		s.Log.Log(ctx, level, "standing by", "listen", s.site.address(), "reason", cause)
	}
	return nil
}

func (s *standby) routes() http.Handler {
	operator := Operator(s.cfg, s.store)
	operator.StandsBy = true
	cause := func(context.Context) error { return *s.cause.Load() }
	pages := newDashboard(operator, s.cfg, s.Log)
	registry := metrics.NewRegistry(operator, cmp.Or(s.Version, "devel"))
	return routes(cause, standingBy, registry, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only another environment's outbox is known to have the schema that the pages need.
		if err := cause(r.Context()); !errors.Is(err, outbox.ErrOtherEnvironment) {
			unavailable(w, err, standingBy)
			return
		}
		pages.ServeHTTP(w, r)
	}))
}
