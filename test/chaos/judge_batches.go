//go:build unix

package main

import (
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

// mailRecord is what became of the bulk emails. An email's subject is its dedupe key.
type mailRecord struct {
	messages map[string]message
	ledger   map[string]row
	batches  []fakeresend.BatchRequest
	// alone has each email's requests under its own key.
	alone    map[string][]fakeresend.Request
	emails   []fakeresend.Email
	harmed   map[string]harm
	restores []span
}

// firstEffects is when each batch first queued an email, by the batch's key.
func (r mailRecord) firstEffects() map[string]time.Time {
	first := map[string]time.Time{}
	for _, e := range slices.Backward(r.emails) {
		if e.Batched {
			first[e.Key] = e.CreatedAt
		}
	}
	return first
}

// requests groups the batches' requests by key, oldest first.
func (r mailRecord) requests() map[string][]fakeresend.BatchRequest {
	byKey := map[string][]fakeresend.BatchRequest{}
	for _, b := range r.batches {
		byKey[b.Key] = append(byKey[b.Key], b)
	}
	return byKey
}

// judgeBatches goes by the requests, so it also finds a wrong one that happened to repeat no email.
func (v *verdict) judgeBatches(r mailRecord) {
	effects := r.firstEffects()
	// bound has the batch of each email that was in one which had an effect.
	bound := map[string]string{}
	for key, requests := range r.requests() {
		first := requests[0]
		if key == "" || len(first.Subjects) > largestBatch {
			v.find(brokenBatch, key, "it has no key, or too many emails: %d", len(first.Subjects))
		}
		if slices.ContainsFunc(requests, func(b fakeresend.BatchRequest) bool { return b.BodyHash != first.BodyHash }) {
			v.find(brokenBatch, key, "it was sent again with other bytes")
		}
		for _, member := range first.Subjects {
			if !r.messages[member].batchable() {
				v.find(brokenBatch, member, "it belongs in no batch, and was in %s", key)
			}
			if at, had := effects[key]; had && (bound[member] == "" || at.Before(effects[bound[member]])) {
				bound[member] = key
			}
		}
	}
	for _, b := range r.batches {
		for _, member := range b.Subjects {
			if key := bound[member]; key != "" && key != b.Key && b.At.After(effects[key]) {
				v.find(brokenBatch, member, "it was in %s after %s had its effect", b.Key, key)
			}
		}
	}
	for member, key := range bound {
		if slices.ContainsFunc(r.alone[member], func(q fakeresend.Request) bool { return q.At.After(effects[key]) }) {
			v.find(brokenBatch, member, "it was sent alone after %s had its effect", key)
		}
	}

	// A restore makes the whole backlog unknown, however large that is.
	unknown := 0
	for key := range r.messages {
		if got := r.ledger[key]; got.State == dedupe.StateUnknown && got.Code != string(dedupe.BatchForgotten) {
			unknown++
		}
	}
	if unknown > len(r.messages)/2 {
		v.find(manyUnknown, destinationNames[bulk], "%d of %d", unknown, len(r.messages))
	}
}

// count adds the ingredients that the provider's record shows.
func (r mailRecord) count(t *tally) {
	effects := r.firstEffects()
	failedAlone := map[string]bool{}
	for key, requests := range r.requests() {
		members := requests[0].Subjects
		at, had := effects[key]
		t.addIf(acceptedBatches, had)
		t.addIf(fullBatches, had && len(members) == largestBatch)
		t.addIf(resentBatches, had && requests[len(requests)-1].At.After(at))
		t.addIf(forgottenBatches, had && slices.ContainsFunc(r.restores, func(s span) bool { return at.After(s.from) && at.Before(s.to) }))
		if h, harmed := r.harmed[key]; harmed {
			t.addIf(h.ingredient, had || h.fault.Kind == fakeresend.Refuse)
		}
		unsent := slices.DeleteFunc(slices.Clone(members), func(m string) bool { return r.ledger[m].State == dedupe.StateSent })
		if len(members) > 1 && len(unsent) == 1 && r.ledger[unsent[0]].Code == refusedAddress {
			failedAlone[unsent[0]] = true
		}
	}
	t.add(loneFailures, len(failedAlone))
	for _, e := range r.emails {
		t.addIf(urgentEmails, !e.Batched && r.messages[e.Subject].priority < 3)
	}
}
