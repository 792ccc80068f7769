package receiver_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/receiver"
)

func TestOnlyAWholeAndWellSignedRunPasses(t *testing.T) {
	for _, c := range []struct {
		want, secret string
		keys, bodies []int
	}{
		{want: "<nil>", keys: []int{8, 7}, bodies: []int{8, 7}},
		{want: "1 of 2 messages never arrived", keys: []int{7}, bodies: []int{7}},
		{want: "arrived twice", keys: []int{7, 8, 7}, bodies: []int{7, 8, 7}},
		{want: "not of this run", keys: []int{7, 9}, bodies: []int{7, 9}},
		{want: "another message's body", keys: []int{7, 8}, bodies: []int{8, 7}},
		{want: "badly signed", secret: "whsec_" + strings.Repeat("A", 32), keys: []int{7, 8}, bodies: []int{7, 8}},
	} {
		t.Run(c.want, func(t *testing.T) {
			r, err := receiver.Start(t.Context(), 7, 2, 0)
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			t.Setenv("WEBHOOK_URL", r.URL())
			t.Setenv("WEBHOOK_SECRET", cmp.Or(c.secret, r.Secret()))
			client, err := hook.NewClient(1)
			if err != nil {
				t.Fatal(err)
			}
			for i, n := range c.keys {
				_ = client.Send(t.Context(), hook.Key(n), hook.Body(c.bodies[i])) // Verify reports a refusal.
			}
			if got := fmt.Sprint(r.Verify()); !strings.Contains(got, c.want) {
				t.Errorf("Verify() = %s", got)
			}
		})
	}
}
