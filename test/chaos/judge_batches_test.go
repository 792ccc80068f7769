//go:build unix

package main

import (
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

func requestAt(second int64) fakeresend.Request { return fakeresend.Request{At: time.Unix(second, 0)} }

func (r *mailRecord) request(second int64, key string, members ...string) {
	r.batches = append(r.batches, fakeresend.BatchRequest{Request: requestAt(second), Key: key, Subjects: members})
}

// cleanMail has a batch that was refused and split, and one that queued a part and was sent again.
func cleanMail() *mailRecord {
	r := &mailRecord{
		messages: map[string]message{"a": {priority: 3}, "b": {priority: 3}, "bad": {priority: 3}, "urgent": {priority: 1}},
		ledger: map[string]row{
			"a": {State: dedupe.StateSent}, "b": {State: dedupe.StateSent}, "bad": {State: dedupe.StateFailed, Code: refusedAddress},
		},
		alone:  map[string][]fakeresend.Request{"bad": {requestAt(2)}},
		emails: []fakeresend.Email{{Key: "second", Batched: true, Subject: "a", CreatedAt: time.Unix(3, 0)}},
	}
	r.request(1, "first", "a", "b", "bad")
	r.request(2, "second", "a", "b")
	r.request(4, "second", "a", "b")
	return r
}

func TestJudgeFindsEachBrokenBatch(t *testing.T) {
	broken := []offence{brokenBatch}
	for name, c := range map[string]struct {
		spoil func(*mailRecord)
		want  []offence
	}{
		"nothing wrong":       {func(*mailRecord) {}, nil},
		"other bytes":         {func(r *mailRecord) { r.batches[2].BodyHash[0]++ }, broken},
		"no key":              {func(r *mailRecord) { r.batches[0].Key = "" }, broken},
		"regrouped":           {func(r *mailRecord) { r.request(5, "third", "b") }, broken},
		"a member sent alone": {func(r *mailRecord) { r.alone["b"] = []fakeresend.Request{requestAt(5)} }, broken},
		"an urgent member":    {func(r *mailRecord) { r.request(5, "third", "urgent") }, broken},
		"too large": {func(r *mailRecord) {
			for range largestBatch {
				r.batches[0].Subjects = append(r.batches[0].Subjects, "bad")
			}
		}, broken},
		"given up": {func(r *mailRecord) {
			for key := range r.messages {
				r.ledger[key] = row{State: dedupe.StateUnknown}
			}
		}, []offence{manyUnknown}},
	} {
		t.Run(name, func(t *testing.T) {
			r, v := cleanMail(), newVerdict()
			c.spoil(r)
			v.judgeBatches(*r)
			wantFindings(t, v, c.want)
		})
	}
}

func TestABadAddressCountsAsAloneOnlyIfTheOthersWent(t *testing.T) {
	for state, want := range map[dedupe.State]int64{dedupe.StateSent: 1, dedupe.StateFailed: 0} {
		r := cleanMail()
		r.ledger["b"] = row{State: state}
		var got tally
		if r.count(&got); got[loneFailures].Load() != want {
			t.Errorf("beside an email that is %s, it counts %d times", state, got[loneFailures].Load())
		}
	}
}
