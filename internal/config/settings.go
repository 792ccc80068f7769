package config

import (
	"errors"
	"strconv"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dispatch"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
)

// readSettings reads what every type of destination has, over the defaults in to.
func readSettings(s *section, to *dispatch.Settings) {
	s.value("timeout").setDuration(&to.Timeout)
	s.value("concurrency").setInt(&to.Concurrency, 10_000)
	set(s.value("rate"), &to.Rate, parseRate)
	readRetry(s.section("retry"), &to.Retry)
}

func parseRate(text string) (float64, error) {
	// Written so that NaN fails.
	if rate, err := strconv.ParseFloat(text, 64); err == nil && (rate == 0 || rate >= 1e-6 && rate <= 1e6) {
		return rate, nil
	}
	return 0, errors.New("write requests per second as a number from 0.000001 to 1000000, such as 5 or 0.5, or 0 for no limit")
}

func readRetry(s *section, to *dispatch.Retry) {
	initial := s.value("initial")
	hasInitial := initial.setDuration(&to.Initial)
	hasMax := s.value("max").setDuration(&to.Max)
	s.value("give_up_after").setDuration(&to.GiveUpAfter)
	s.rejectUnknown()
	switch {
	case to.Initial <= to.Max:
	case hasInitial && hasMax:
		initial.report("longer than retry.max; lower it or raise max")
	case hasInitial:
		to.Max = to.Initial
	default:
		to.Initial = to.Max
	}
}

// readKeySettings reads the settings of providers that remember idempotency keys.
func readKeySettings(s *section, to *dispatch.Settings) {
	if v := s.value("key_window"); v.setDuration(&to.KeyWindow) && to.KeyWindow > maxKeyWindow {
		v.reject("the provider forgets a key after a day, and a retry would then repeat the effect; write " +
			duration.Format(maxKeyWindow) + " or less")
		to.KeyWindow = maxKeyWindow
	}
	s.value("settle").setDuration(&to.Settle)
}

func readChargeSettings(s *section, to *dispatch.Settings) {
	var onNoMatch string
	s.value("on_no_match").setChoice(&onNoMatch, "send", "hold")
	to.HoldOnNoMatch = onNoMatch == "hold"
	if v := s.value("look_first"); !strings.EqualFold(v.text, "off") {
		v.setDuration(&to.LookFirst)
	}
}
