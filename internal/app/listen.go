package app

import (
	"context"
	"errors"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

const (
	// listenAfter is how long a turn lasts before the lookout listens. Each daemon of a fleet
	// that starts together has the turn for a moment, and should open no connection for that.
	listenAfter = 500 * time.Millisecond
	// Each askEvery, the lookout asks producers to ring for ringsFor more.
	askEvery, ringsFor = time.Second, 3 * time.Second
	// busyAt is how many rings, or claimed messages, within askEvery mean that the daemon hardly
	// sleeps. Its polls are then as quick as rings, and it stops listening.
	busyAt = 600
	// It tries again after shortRest, or after longRest if the set-up is in the way.
	shortRest, longRest = 2 * time.Second, time.Minute
)

var errBusy = errors.New("the process is busy")

// listen tells the engine whenever a producer rings, for as long as this process is the lookout.
func (h *housekeeper) listen(ctx context.Context) {
	var told string
	for rest := listenAfter; h.awaitTurn(ctx) && h.awaitCalm(ctx, rest); {
		err := h.hearRings(ctx)
		if rest = shortRest; !errors.Is(err, outbox.ErrCannotListen) {
			h.log.Debug("not listening for new messages just now", "reason", err)
			continue
		}
		if err.Error() != told {
			h.log.Info("finding new messages by polling alone", "reason", err)
		}
		rest, told = longRest, err.Error()
	}
}

func (h *housekeeper) awaitTurn(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-h.lookout.turn():
		return true
	}
}

// awaitCalm rests, and does so again for as long as the process is busy. It returns false if the context ends.
func (h *housekeeper) awaitCalm(ctx context.Context, rest time.Duration) bool {
	for claimed := h.store.Claimed(); duration.Sleep(ctx, rest); claimed, rest = h.store.Claimed(), askEvery {
		if h.store.Claimed()-claimed <= int64(busyAt*rest/askEvery) {
			return true
		}
	}
	return false
}

// hearRings listens until there is a reason not to, and returns that.
func (h *housekeeper) hearRings(ctx context.Context) error {
	listener, err := h.store.Listen(ctx, h.registrar.mine.Process)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer h.engine.Listening(false)
	for {
		if err := listener.Ask(ctx, ringsFor); err != nil {
			return err
		}
		h.engine.Listening(true)
		if err := h.hearFor(listener, askEvery); err != nil {
			if errors.Is(err, errBusy) {
				_ = listener.Ask(ctx, 0) // Producers stop within ringsFor anyway.
			}
			return err
		}
	}
}

func (h *housekeeper) hearFor(listener *outbox.Listener, length time.Duration) error {
	until, claimed := time.Now().Add(length), h.store.Claimed()
	for rings := int64(0); ; rings++ {
		rang, err := listener.Await(until)
		if err == nil && max(rings, h.store.Claimed()-claimed) > busyAt {
			return errBusy
		}
		if !rang {
			return err
		}
		if err := h.engine.Ring(listener); err != nil {
			return err
		}
	}
}
