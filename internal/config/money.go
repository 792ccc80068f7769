package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// mostRetries bounds retry_declined. Card networks fine a merchant who tries one card much more often.
const mostRetries = 15

// moneyKeys are the settings that only a type which moves money has.
var moneyKeys = []string{"max_amount", "max_total", "repeat_window", "retry_declined", "watch_declined"}

func readMoney(s *section, to *senders.Money) {
	to.MaxAmount = readLimit(s, "max_amount")
	to.MaxTotal = readLimit(s, "max_total")
	s.value("repeat_window").setDuration(&to.RepeatWindow)
	to.RetryDeclined = readDelays(s.list("retry_declined"))
	s.value("watch_declined").setDuration(&to.WatchDeclined)
}

var currencyCode = regexp.MustCompile(`^[a-z]{3}$`)

// readLimit reads an amount for each currency. It returns nil if the setting is absent.
func readLimit(parent *section, key string) senders.Limit {
	const example = "list an amount for each currency, in its smallest unit, such as {usd: 50000} for 500.00 USD"
	p, node := parent.take(key)
	if isEmpty(node) {
		return nil
	}
	if len(resolve(node).Content) == 0 {
		p.report(example)
		return nil
	}
	s, limit := newSection(p, node), senders.Limit{}
	for _, written := range s.keys {
		at, currency := s.at(s.entries[written].line), strings.ToLower(strings.TrimSpace(written))
		switch _, twice := limit[currency]; {
		case !currencyCode.MatchString(currency):
			at.report("a currency has three letters, then a colon and a space, and an amount has no commas; " + example)
		case twice:
			at.report(currency + " is listed twice; remove one of the two")
		default:
			var most int64
			set(s.require(s.value(written), example), &most, parseAmount)
			limit[currency] = most
		}
	}
	return limit
}

func parseAmount(text string) (int64, error) {
	if amount, err := strconv.ParseInt(text, 10, 64); err == nil && amount >= 0 {
		return amount, nil
	}
	return 0, errors.New("write a whole number of the currency's smallest unit, as in a payload: 50000 is 500.00 USD")
}

func readDelays(items []value) (delays []time.Duration) {
	if len(items) > mostRetries {
		items[0].report(fmt.Sprintf("lists %d retries; keep at most %d", len(items), mostRetries))
		return nil
	}
	for _, item := range items {
		var delay time.Duration
		if !item.setDuration(&delay) {
			continue
		}
		if len(delays) > 0 && delay <= slices.Max(delays) {
			item.report("each delay counts from the first decline, so it must be longer than the one before; write them like [3d, 5d, 7d]")
		}
		delays = append(delays, delay)
	}
	return delays
}
