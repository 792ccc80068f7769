package outbox_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// fleet stands in for processes, which are numbered. Time passes only when a test says so.
type fleet struct{ *apptest.Rig }

// daemon serves the destination "d".
func (fleet) daemon(n int64, typeName string, keep time.Duration) outbox.Registration {
	return outbox.Registration{
		Process: n, Place: fmt.Sprint("host ", n), Destinations: []outbox.Served{{Name: "d", Type: typeName}},
		Retention: outbox.Retention{General: keep, Endpoints: keep, Destinations: map[string]time.Duration{"d": keep}},
	}
}

func (f fleet) start(r outbox.Registration) outbox.Beat {
	f.T.Helper()
	beat, err := f.Store.Heartbeat(f.T.Context(), r, true)
	f.Must(err)
	return beat
}

func (f fleet) beat(r outbox.Registration) outbox.Beat {
	f.T.Helper()
	beat, err := f.Store.Heartbeat(f.T.Context(), r, false)
	f.Must(err)
	return beat
}

// pass lets time go by in steps of 25 seconds, with a heartbeat of each given process after each.
func (f fleet) pass(steps int, running ...outbox.Registration) {
	f.T.Helper()
	for range steps {
		f.Exec(`UPDATE outbox.registrations SET seen_at = seen_at - interval '25 s', started_at = started_at - interval '25 s',
			    steady_since = steady_since - interval '25 s';
			UPDATE outbox.lanes SET served_at = served_at - interval '25 s', registered_at = registered_at - interval '25 s'`)
		for _, r := range running {
			f.Must(f.beat(r).Failed)
		}
	}
}

func (f fleet) wantRefused(r outbox.Registration, reason string) {
	f.T.Helper()
	if _, err := f.Store.Heartbeat(f.T.Context(), r, true); err == nil || !strings.Contains(err.Error(), reason) {
		f.T.Fatalf("starting gave %v, want a refusal with %q", err, reason)
	}
}

func (f fleet) wantKept(when string, want time.Duration) {
	f.T.Helper()
	for _, name := range []string{"d", "ep_a", "unserved"} {
		if got := apptest.Value[time.Duration](f.Rig, `SELECT outbox.retention_of($1)`, name); got != want {
			f.T.Fatalf("%s, %s is kept for %s, want %s", when, name, got, want)
		}
	}
}

// startFirstRelease runs the statements with which a daemon of the first release starts.
func (f fleet) startFirstRelease(typeName string, keep time.Duration) error {
	_, err := f.Store.Exec(f.T.Context(), `
		INSERT INTO outbox.lanes (destination, type, retention) VALUES ('d', $1, $2)
		ON CONFLICT (destination) DO UPDATE SET type = $1, key_window = NULL, retention = $2`, typeName, keep)
	if err == nil {
		f.Exec(firstReleaseHeartbeat)
		f.Exec(`INSERT INTO outbox.retention SELECT unnest('{"",ep_,d}'::text[]), $1 ON CONFLICT (scope) DO UPDATE SET keep = $1`, keep)
	}
	return err
}

const (
	firstReleaseHeartbeat = `UPDATE outbox.lanes SET served_at = now()`
	keptLong              = 365 * duration.Day
	keptBriefly           = time.Second
)

func TestTypeCanChangeHalfAMinuteAfterACrash(t *testing.T) {
	f := fleet{newRig(t)}
	old, next := f.daemon(1, "resend", keptLong), f.daemon(2, "webhook", keptLong)
	f.start(old)
	f.pass(1)
	f.wantRefused(next, "host 1")
	f.pass(1)
	f.start(next)

	// The old one was only frozen. Neither takes the lane from the other, and both say so.
	for _, r := range []outbox.Registration{old, next, old} {
		if beat := f.beat(r); beat.Failed == nil || len(beat.Mended) > 0 {
			t.Errorf("%s found %+v", r.Place, beat)
		}
	}
	f.Must(f.Store.Unregister(t.Context(), old))
	f.Must(f.beat(next).Failed)
}

func TestTheFirstReleaseAndThisOneRefuseEachOthersTypes(t *testing.T) {
	f := fleet{newRig(t)}
	f.Must(f.startFirstRelease("resend", keptLong))
	f.wantRefused(f.daemon(1, "webhook", keptLong), "older release")
	f.pass(3)
	f.start(f.daemon(1, "webhook", keptLong))
	if err := f.startFirstRelease("resend", keptLong); err == nil || !strings.Contains(err.Error(), "host 1") {
		t.Errorf("the first release started with %v", err)
	}
}

func TestRetentionShortensOnlyOnceItsDaemonHasBeenMissedForAMinute(t *testing.T) {
	f := fleet{newRig(t)}
	long, short := f.daemon(1, "webhook", keptLong), f.daemon(2, "webhook", keptBriefly)
	f.start(long)
	f.start(short)
	f.pass(3, long, short)
	f.wantKept("while both run", keptLong)
	f.pass(4)
	f.pass(2, short)
	f.wantKept("soon after an outage of the database", keptLong)

	drain := f.daemon(3, "webhook", keptBriefly)
	drain.Drain = true
	f.start(drain)
	f.pass(4, drain)
	f.wantKept("while only a drain runs", keptLong)
	f.pass(4, short)
	f.wantKept("at last", keptBriefly)
}

func TestRetentionHoldsBetweenTheFirstReleaseAndThisOne(t *testing.T) {
	f := fleet{newRig(t)}
	short := f.daemon(1, "webhook", keptBriefly)
	f.Must(f.startFirstRelease("webhook", keptLong))
	f.start(short)
	for range 4 {
		f.Exec(firstReleaseHeartbeat)
		f.pass(1, short)
	}
	f.wantKept("while the first release runs", keptLong)
	f.pass(3, short)
	f.wantKept("once it has gone", keptBriefly)

	f.start(f.daemon(2, "webhook", keptLong))
	f.Must(f.startFirstRelease("webhook", keptBriefly))
	f.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at) VALUES ('k', 'd', '1', 'sent', now() - interval '1 day');
		INSERT INTO outbox.events (dedupe_key, type, data, created_at) VALUES ('e', 't', '1', now() - interval '1 day')`)
	const erase = `SELECT outbox.erase_old('d', now()) + outbox.erase_old_events(now())`
	if n := apptest.Value[int](f.Rig, erase); n != 0 {
		t.Errorf("the first release erased %d rows that another daemon keeps", n)
	}
	f.Exec(`UPDATE outbox.registrations SET seen_at = now() - interval '2 hours'`)
	if n := apptest.Value[int](f.Rig, erase); n != 2 {
		t.Errorf("alone again, the first release erased %d rows, want 2", n)
	}
}

func TestRulesJobsAndKeyWindowFollowTheDaemonsThatRun(t *testing.T) {
	f := fleet{newRig(t)}
	first, second := f.daemon(1, "stripe", keptLong), f.daemon(2, "stripe", keptLong)
	first.Jobs, first.Destinations[0].Policy.KeyWindow = []string{"report"}, 2*time.Hour
	second.Jobs, second.Destinations[0].Policy.KeyWindow = []string{"report"}, time.Hour
	first.Notify = []outbox.NotifyRule{{Event: "job.failed", Destination: "d"}}
	second.Notify = []outbox.NotifyRule{{Event: "job.missed", Destination: "d", To: []string{"ana@acme.test"}}}
	want := func(stored string, firstDefines bool) {
		t.Helper()
		defines := slices.Contains(f.beat(first).Jobs, "report")
		got := apptest.Value[string](f.Rig, `
			SELECT concat_ws(' ', key_window, (SELECT string_agg(event, ' ' ORDER BY event) FROM outbox.notify_rules)) FROM outbox.lanes`)
		if got != stored || defines != firstDefines {
			t.Errorf("stored %q, and the first daemon defines the job: %t; want %q and %t", got, defines, stored, firstDefines)
		}
	}
	f.start(first)
	f.start(second)
	want("01:00:00 job.failed job.missed", false)
	f.Must(f.Store.Unregister(t.Context(), second))
	f.pass(3, first)
	want("02:00:00 job.failed", true)
}

func TestCorrectedRateMovesOnlyTheWaitThatASlowerRateSet(t *testing.T) {
	f := fleet{newRig(t)}
	for _, c := range []struct {
		name, pacedBy, cooldown string
		rate                    float64
		// The waits are in seconds. The last request was made just now.
		wait, want int
	}{
		{"a faster rate", "0.0001", "NULL", 0.001, 10_000, 1000},
		{"no limit", "0.0001", "NULL", 0, 10_000, 0},
		{"the same rate, with readers in line", "0.001", "NULL", 0.001, 3000, 3000},
		{"a cooldown", "0.0001", "now() + interval '2000 s'", 5, 10_000, 2000},
		{"a wait from before the upgrade", "NULL", "NULL", 0.001, 10_000, 1000},
	} {
		f.Exec(`DELETE FROM outbox.lanes`)
		f.Exec(`INSERT INTO outbox.lanes (destination, paced_by, cooldown_until, rate_at, next_at)
			SELECT unnest('{d,ep_a}'::text[]), `+c.pacedBy+`, `+c.cooldown+`, now() + $1 * interval '1 s', array_fill(now(), '{4}', '{0}')`, c.wait)
		r := f.daemon(1, "webhook", keptLong)
		r.Destinations[0].Rate, r.EndpointsRate = c.rate, c.rate
		f.Must(f.beat(r).Failed)
		f.Exec(`DELETE FROM outbox.registrations`)
		got := apptest.Value[[]int](f.Rig, `SELECT array_agg(1000 * round(extract(epoch FROM rate_at - now()) / 1000)::integer) FROM outbox.lanes`)
		if !slices.Equal(got, []int{c.want, c.want}) {
			t.Errorf("%s: the waits are about %v seconds, want %d", c.name, got, c.want)
		}
	}
}

func TestReaderDoesNotWaitOutASlowerProcessesSlot(t *testing.T) {
	r := newRig(t)
	r.Exec(`INSERT INTO outbox.lanes (destination) VALUES ('d')`)
	for _, c := range []struct {
		rate float64
		want time.Duration
	}{{0.0001, 0}, {0.001, 1000 * time.Second}, {0.001, 2000 * time.Second}} {
		wait, err := r.Store.Reserve(t.Context(), "d", c.rate)
		if got := wait.Round(1000 * time.Second); err != nil || got != c.want {
			t.Fatalf("at the rate %v the wait is %v, %v; want %v", c.rate, got, err, c.want)
		}
	}
}

func TestRowsThatCannotBeErasedDoNotHideThoseBehindThem(t *testing.T) {
	f := fleet{newRig(t)}
	r := f.daemon(1, "webhook", keptBriefly)
	f.start(r)
	// More than a batch are kept by a trigger that raises no error.
	f.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at)
		SELECT i, 'd', '1', 'sent', now() - interval '1 day' FROM generate_series(1, 510) i;
		CREATE FUNCTION outbox.keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
		CREATE TRIGGER keep BEFORE UPDATE ON outbox.messages FOR EACH ROW WHEN (OLD.id <= 505) EXECUTE FUNCTION outbox.keep()`)
	if n, err := f.Store.EraseOld(t.Context(), r.Retention, true); n != 5 || err != nil {
		t.Errorf("erased %d, with the error %v; want 5", n, err)
	}
}
