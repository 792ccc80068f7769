package ops

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// ReasonPlaceholder stands for the reason in a suggested command. It is refused,
// so that pasting the command cannot settle a charge that nobody checked.
const ReasonPlaceholder = "HOW YOU KNOW"

// What can be wrong with a resolution.
var (
	ErrNoOutcome       = errors.New("choose whether it was sent or failed")
	ErrNoReason        = errors.New("say how you know")
	ErrPlaceholder     = fmt.Errorf("check with the provider, then replace %q with what you found", ReasonPlaceholder)
	ErrStrayProviderID = errors.New("a provider's id goes only with a message that was sent")
)

// CheckResolution returns one of the errors above, or nil. It needs no database.
func CheckResolution(r outbox.Resolution) error {
	switch reason := strings.TrimSpace(r.Reason); {
	case r.As != dedupe.StateSent && r.As != dedupe.StateFailed:
		return ErrNoOutcome
	case reason == "":
		return ErrNoReason
	case strings.EqualFold(reason, ReasonPlaceholder):
		return ErrPlaceholder
	case r.ProviderID != "" && r.As != dedupe.StateSent:
		return ErrStrayProviderID
	}
	return nil
}

// Resolve settles an unknown message on a person's word.
func (o *Operator) Resolve(ctx context.Context, r outbox.Resolution) (outbox.Effect, error) {
	if err := CheckResolution(r); err != nil {
		return outbox.Effect{}, err
	}
	return o.Store.Resolve(ctx, r)
}
