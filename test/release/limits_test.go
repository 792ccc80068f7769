//go:build release

package release

import (
	"os"
	"strings"
	"testing"
)

// limit has the current version set limits on money, and stop.
func (s *site) limit(limits string) {
	s.t.Helper()
	s.env(current, s.dispatcher)
	config, err := os.ReadFile(s.configs[current])
	must(s.t, err)
	must(s.t, os.WriteFile(s.configs[current], []byte(strings.Replace(string(config), "    type: stripe\n", "    type: stripe\n"+limits, 1)), 0o600))
	s.start(current).stop()
}

func (s *site) bill(key, customer string, amount int) {
	s.t.Helper()
	s.exec(s.producer, `SELECT outbox.enqueue($1, 'billing',
		json_build_object('amount', $3::integer, 'currency', 'usd', 'customer', $2::text, 'payment_method', 'pm_card_visa'))`, key, customer, amount)
}

func (s *site) wantNoRequest(keys ...string) {
	s.t.Helper()
	for _, key := range keys {
		if sent := s.received(key); len(sent) > 0 {
			s.t.Errorf("%s was sent by %s with no approval", key, sent[0].sender)
		}
	}
}

func TestReleasedDaemonAloneIsBoundByLimits(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		const waiting = "pending: needs_approval"
		s := install(t, released)
		s.bill("before", "cus_1", 3000)
		s.ok(released, s.dispatcher, "run", "--drain")
		s.upgrade()
		s.limit("    max_amount: {usd: 5000}\n    max_total: {usd: 10000}\n    repeat_window: 20d\n")

		old := s.start(released)
		s.bill("big", "cus_2", 5001)
		s.bill("repeat", "cus_1", 3000)
		s.bill("fine", "cus_3", 5000)
		s.await(facts{"big": waiting, "repeat": waiting, "fine": "sent"})
		s.bill("total", "cus_4", 2001)
		s.await(facts{"total": waiting})
		old.stop()

		// Neither its retry nor its restore lets anything through.
		released.run(t, s.env(released, s.dispatcher), "retry", "--state", "pending")
		s.bill("unscreened", "cus_5", 9000)
		s.ok(released, s.dispatcher, "reconcile", "--after-restore")
		old = s.start(released)
		if !eventually(func() bool {
			return s.query(`SELECT 'doubted', count(*)::text FROM outbox.messages WHERE doubt_since IS NOT NULL`)["doubted"] == "0"
		}) {
			t.Fatalf("the looks never ended the doubt; %s", old)
		}
		s.await(facts{"big": waiting, "repeat": waiting, "total": waiting, "unscreened": waiting})
		s.wantNoRequest("big", "repeat", "total", "unscreened")

		s.ok(current, s.dispatcher, "approve", "big", "--reason", "agreed")
		s.await(facts{"big": "sent"})
		old.stop()
		if n := s.effects("big"); n != 1 {
			t.Errorf("the approved charge had %d effects", n)
		}
	})
}

func TestRoleThatMayNotScreenSendsNoLimitedCharge(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, released)
		s.upgrade()
		s.limit("    max_amount: {usd: 5000}\n")
		s.grantNewRoles(released)
		s.bill("big", "cus_1", 9000)
		old := s.start(released)
		if !eventually(func() bool {
			return s.query(`SELECT 'given back', count(*)::text FROM outbox.queue WHERE tried_since IS NOT NULL AND lease_id IS NULL`)["given back"] == "1"
		}) {
			t.Errorf("the charge was never given back; %s", old)
		}
		old.stop()
		s.wantNoRequest("big")
	})
}
