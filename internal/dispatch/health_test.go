package dispatch

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestOnlyALookThatTheProviderFailedCountsTowardsAHold(t *testing.T) {
	t.Parallel()
	for result, want := range map[senders.Result]health{
		{Code: "lookup_too_far"}:                  undecided,
		{Code: "email_not_found"}:                 undecided,
		{Code: "unreadable_request"}:              undecided,
		{Code: "customer_not_found", Status: 404}: unsure,
		{Code: "server_error", Status: 503}:       failing,
		{Code: senders.CodeConnectFailed}:         failing,
		{Code: senders.CodeTimeout}:               failing,
		{Code: senders.CodeConnectionLost}:        failing,
	} {
		if got := lookHealth(senders.LookResult{Result: result}, false); got != want {
			t.Errorf("%s: got %d, want %d", result.Code, got, want)
		}
	}
}
