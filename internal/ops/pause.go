package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// ErrNoDestination means that neither the database nor the configuration has
// the name. For an endpoint's id, the error is outbox.ErrNoEndpoint.
var ErrNoDestination = errors.New("no destination is named")

// Pause stops every process from starting requests to a destination or an endpoint.
func (o *Operator) Pause(ctx context.Context, name string) error {
	return o.setPaused(ctx, name, o.Store.Pause)
}

// Resume ends a pause. If the destination is held, its next probe goes out now.
func (o *Operator) Resume(ctx context.Context, name string) error {
	return o.setPaused(ctx, name, o.Store.Resume)
}

func (o *Operator) setPaused(ctx context.Context, name string, set func(context.Context, string) (known bool, _ error)) error {
	if outbox.IsEndpoint(name) {
		// The lane cannot say whether the endpoint exists: it may outlast a removed one.
		_, err := o.Store.Endpoint(ctx, name)
		if err == nil {
			_, err = set(ctx, name)
		}
		return err
	}
	if known, err := set(ctx, name); known || err != nil {
		return err
	}
	// No daemon has served it yet, so only the configuration can know the name.
	d, ok := o.configured(name)
	if !ok {
		return fmt.Errorf("%w %q", ErrNoDestination, name)
	}
	if err := o.Store.Register(ctx, d.Name, d.Type, d.Settings.Policy(), d.Retention); err != nil {
		return err
	}
	_, err := set(ctx, name)
	return err
}
