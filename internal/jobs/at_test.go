package jobs_test

import (
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/jobs"
)

func TestEverySchedulersTimeIsRead(t *testing.T) {
	want := time.Date(2026, 10, 23, 2, 0, 0, 0, time.UTC)
	for _, text := range []string{
		"2026-10-23T02:00:00Z", "2026-10-22T19:00:00.000-07:00", " 2026-10-23t02:00:00z\r\n", "2026-10-23 04:00:00+02:00",
		"1792720800", "1792720800000", "billing-29878680", "monthly-billing-2-29878680",
	} {
		if got, err := jobs.ParseAt(text); err != nil || !got.Equal(want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestATimeIsNeverGuessed(t *testing.T) {
	for _, text := range []string{
		"", "now", "2026-10-23", "2026-10-23T02:00:00", "20261023", "29878680", "-1792720800", "1792720800000000",
		"billing-manual", "billing-1", "billing-20261023", "billing-29878680-x7k2p", "$(JOB_NAME)",
	} {
		if got, err := jobs.ParseAt(text); err == nil || !strings.Contains(err.Error(), "RFC 3339") {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestOnlyASmallSkewIntoTheFutureIsAllowed(t *testing.T) {
	now := time.Now()
	if err := jobs.CheckAt(now.Add(jobs.MaxSkew), now); err != nil {
		t.Error(err)
	}
	if jobs.CheckAt(now.Add(jobs.MaxSkew+time.Second), now) == nil {
		t.Error("a time past the skew was accepted")
	}
}
