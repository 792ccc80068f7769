package config

import (
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const billingWith = "destinations:\n  billing:\n    type: stripe\n    api_key: ${STRIPE_SECRET_KEY}\n    "

func TestMoneySettingsAreRead(t *testing.T) {
	t.Parallel()
	c := mustLoad(t, source(t, billingWith+`max_amount: {USD: 50000, jpy: 0}
    max_total: {usd: 6000000}
    repeat_window: 20d
    retry_declined: [3d, 5d]
    watch_declined: 30d`, fullEnv))
	equal(t, c.Destinations[0].Settings.Money, senders.Money{
		MaxAmount: senders.Limit{"usd": 50000, "jpy": 0}, MaxTotal: senders.Limit{"usd": 6000000}, RepeatWindow: 20 * duration.Day,
		RetryDeclined: []time.Duration{3 * duration.Day, 5 * duration.Day}, WatchDeclined: 30 * duration.Day,
	})
}

func TestBadLimitIsRefusedAndNeverReadAsNone(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		billingWith + `max_amount: 50000`:                                                          "such as {usd: 50000}",
		billingWith + `max_amount: {}`:                                                             "such as {usd: 50000}",
		billingWith + `max_amount: {usd: }`:                                                        "such as {usd: 50000}",
		billingWith + `max_amount: {usd: 500.00}`:                                                  "whole number",
		billingWith + `max_amount: {usd: -1}`:                                                      "whole number",
		billingWith + `max_total: {usd: 60,000}`:                                                   "no commas",
		billingWith + `max_total: {dollars: 5}`:                                                    "three letters",
		billingWith + `max_total: {usd: 5, USD: 6}`:                                                "twice",
		billingWith + `retry_declined: [3d, 2d, 2d]`:                                               "from the first decline",
		`destinations: {mail: {type: resend, api_key: "${RESEND_API_KEY}", max_amount: {usd: 5}}}`: "belongs to stripe destinations",
	} {
		if err := mustFail(t, source(t, text, fullEnv)); !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
}
