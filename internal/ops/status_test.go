package ops_test

import (
	"slices"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

func TestDepthBoundsTheSearchForBlockedOrderingKeys(t *testing.T) {
	r := newRig(t)
	r.Exec(`SELECT outbox.enqueue(k || i, 'crm', '1', ordering_key => k, send_after => now() + '1 day')
		FROM unnest('{a,b}'::text[]) k, generate_series(1, 3) i ORDER BY k, i`)
	for depth, want := range map[ops.Depth][]string{ops.Full: {"a1", "b1"}, 3: {"a1"}} {
		status, err := operator(r).Status(t.Context(), depth)
		r.Must(err)
		var got []string
		for _, c := range status.Attention() {
			if c.Kind == ops.KindBlocked && c.Count == 2 {
				got = append(got, c.Key)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("at depth %d, %q block others; want %q", depth, got, want)
		}
	}
}
