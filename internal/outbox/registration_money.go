package outbox

import (
	"fmt"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// registeredMoney is a destination's money settings, under the column names of outbox.money_rules.
type registeredMoney struct {
	MaxAmount    senders.Limit `json:"max_amount,omitzero"`
	MaxTotal     senders.Limit `json:"max_total,omitzero"`
	RepeatWindow string        `json:"repeat_window,omitzero"`
	RetryDelays  []string      `json:"retry_delays,omitzero"`
	WatchFor     string        `json:"watch_for,omitzero"`
}

func registerMoney(m senders.Money) registeredMoney {
	row := registeredMoney{MaxAmount: m.MaxAmount, MaxTotal: m.MaxTotal}
	if m.RepeatWindow > 0 {
		row.RepeatWindow = intervalText(m.RepeatWindow)
	}
	if m.WatchDeclined > 0 {
		row.WatchFor = intervalText(m.WatchDeclined)
	}
	for _, delay := range m.RetryDeclined {
		row.RetryDelays = append(row.RetryDelays, intervalText(delay))
	}
	return row
}

func intervalText(d time.Duration) string { return fmt.Sprint(d.Microseconds(), " microseconds") }
