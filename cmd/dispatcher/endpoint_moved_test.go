package main

import (
	"net/http"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

func TestAFailureFromAnEndpointsOldURLIsIgnored(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	answers := map[string]int{"ep_gone": http.StatusGone, "ep_busy": http.StatusTooManyRequests, "ep_last_try": http.StatusBadGateway}
	arrived, moved := make(chan struct{}, 2*len(answers)), make(chan struct{})
	for id, status := range answers {
		old := s.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			arrived <- struct{}{}
			select {
			case <-moved:
			case <-t.Context().Done():
			}
			w.Header().Set("Retry-After", "3000")
			w.WriteHeader(status)
		}))
		s.Exec(`INSERT INTO outbox.endpoints (id, url, secret) VALUES ($1, $2, $3)`, id, old, apptest.WebhookSecret)
		s.Enqueue(id, id, apptest.WebhookPayload)
	}
	s.Exec(`UPDATE outbox.queue SET tried_since = now() - interval '30 days' WHERE destination = 'ep_last_try'`)
	s.start("run")
	s.Until("the old URLs have their requests", func() bool { return len(arrived) == len(answers) })
	s.Exec(`UPDATE outbox.endpoints SET url = $1`, s.ReceiverURL)
	s.Until("the daemon has seen the change", func() bool { return apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.wake`) == 0 })
	close(moved)

	troubled := func() string {
		return apptest.Value[string](s.Rig, `
			SELECT coalesce(string_agg(id || CASE WHEN disabled_at IS NULL THEN ' is held' ELSE ' is disabled' END, ', '), '')
			FROM outbox.endpoints JOIN outbox.lanes ON destination = id WHERE disabled_at IS NOT NULL OR stopped_since IS NOT NULL OR stopped_for > '0'`)
	}
	s.Until("all are finished", func() bool { return s.Count(dedupe.StatePending) == 0 || troubled() != "" })
	if troubled := troubled(); troubled != "" || s.Receiver.Stats().Distinct != len(answers) {
		t.Errorf("the new URL got %d of %d; %s", s.Receiver.Stats().Distinct, len(answers), troubled)
	}
}
