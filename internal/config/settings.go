package config

import (
	"errors"
	"strconv"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// readSettings reads what every type of destination has, over the defaults in to.
func readSettings(s *section, to *senders.Settings) {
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

func readRetry(s *section, to *senders.Retry) {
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
