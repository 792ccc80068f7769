package email

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestEmailIsFoundByTagAmongLookalikes(t *testing.T) {
	t.Parallel()
	for _, payload := range []string{hello, `{"to": ["Bo <BO@acme.test>", "al@acme.test"], "template": {"id": "welcome"}}`} {
		r := newRig(t, fakeresend.Options{})
		r.fill(500)
		r.advance(time.Hour)
		req := r.lookFor("k", payload)
		// Resend's clock may be behind ours.
		req.Since = req.Since.Add(time.Minute)
		sent := r.send("k", payload)
		r.advance(time.Second)
		r.send("twin", payload)
		r.fill(250)

		got := r.wantVerdict(req, dedupe.Match)
		if got.Result.ProviderID != sent.ProviderID || got.Result.Outcome != dedupe.Sent {
			t.Errorf("got %+v, want %s", got, sent.ProviderID)
		}
		r.wantCalls(fakeresend.OpList, 3)
		r.wantCalls(fakeresend.OpRetrieve, 2)
		if r.paced.Load() != 5 {
			t.Errorf("%d of 5 requests were paced", r.paced.Load())
		}
		req.Key = "never sent"
		r.wantVerdict(req, dedupe.NoMatch)
		r.wantCalls(fakeresend.OpRetrieve, 2)
	}
}

func TestConcurrentLooksShareOneScan(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	var requests []senders.LookRequest
	for i := range 20 {
		requests = append(requests, r.lookFor(fmt.Sprint("k", i), hello))
		r.send(fmt.Sprint("k", i), hello)
	}
	r.fill(950)
	var wg sync.WaitGroup
	for _, req := range requests {
		wg.Go(func() {
			if got := r.Look(t.Context(), req); got.Verdict != dedupe.Match {
				t.Errorf("%s: got %+v", req.Key, got)
			}
		})
	}
	wg.Wait()
	r.wantCalls(fakeresend.OpList, 10)
	r.wantCalls(fakeresend.OpRetrieve, 20)
}

func TestStaleScanIsExtendedAtTheNewEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	req, other := r.lookFor("k", hello), r.lookFor("other", hello)
	r.fill(950)
	r.wantVerdict(req, dedupe.NoMatch)
	r.wantCalls(fakeresend.OpList, 10)

	r.send("k", hello)
	r.fill(150)
	// A refresh that breaks off must leave no gap.
	r.failNth(fakeresend.OpList, 12, fakeresend.Fault{Kind: fakeresend.HTML502})
	r.wantVerdict(req, dedupe.Inconclusive)
	r.wantVerdict(req, dedupe.Match)
	r.wantCalls(fakeresend.OpList, 13)

	before := time.Now()
	if age := r.wantVerdict(other, dedupe.NoMatch).Age; age <= 0 || age > time.Since(before) {
		t.Errorf("age %v is not that of a list begun by this call", age)
	}
	r.wantCalls(fakeresend.OpList, 14)
}

func TestEmailListedLateIsFound(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{ListLag: time.Minute})
	req := r.lookFor("k", hello)
	r.send("k", hello)
	r.wantVerdict(req, dedupe.NoMatch)
	r.advance(time.Minute)
	r.wantVerdict(req, dedupe.Match)
}

func TestEmailListedBelowKnownOnesIsFound(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	req := r.lookFor("k", hello)
	id := r.send("k", hello).ProviderID
	r.fill(250)
	r.wantVerdict(r.lookFor("other", strings.Replace(hello, "ana", "bo", 1)), dedupe.NoMatch)
	// The fake lists in order, so the scan is made to have missed the email.
	s := r.shared.scan
	s.entries = s.entries[:250]
	delete(s.known, id)
	s.rechecked = s.rechecked.Add(-recheckEvery)
	r.wantVerdict(req, dedupe.Match)
}

func TestFailedOrPartialLookProvesNothing(t *testing.T) {
	t.Parallel()
	refuse := func(status int, name, body string) fakeresend.Fault {
		return fakeresend.Fault{Kind: fakeresend.Refuse, Status: status, Name: name, Message: body}
	}
	for _, fault := range []fakeresend.Fault{
		{Kind: fakeresend.Fail500},
		{Kind: fakeresend.Redirect},
		{Kind: fakeresend.AcceptWithoutID},
		refuse(200, "", `{"has_more":true,"data":[]}`),
		refuse(200, "", `{"has_more":false,"data":[{"id":"a","to":["a@b.test"],"created_at":"today"}]}`),
		refuse(404, "not_found", ""),
		refuse(422, "validation_error", ""),
	} {
		for op, n := range map[fakeresend.Op]int{fakeresend.OpList: 2, fakeresend.OpRetrieve: 1} {
			r := newRig(t, fakeresend.Options{})
			req := r.lookFor("k", hello)
			r.send("k", hello)
			r.fill(101)
			r.failNth(op, n, fault)
			if got := r.wantVerdict(req, dedupe.Inconclusive).Result; got.Outcome != dedupe.Doubt || got.Code == "" {
				t.Errorf("%s %+v: got %+v", op, fault, got)
			}
			r.wantVerdict(req, dedupe.Match)
		}
	}
}

func TestLookReportsFaultsOfTheDestination(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{RateLimit: 1})
	r.send("k", hello)
	r.wantResult(r.wantVerdict(r.lookFor("k", hello), dedupe.Inconclusive).Result, dedupe.Throttled, "rate_limited")
	r.fake.SetKey(testKey, fakeresend.Revoked)
	r.wantResult(r.wantVerdict(r.lookFor("k", hello), dedupe.Inconclusive).Result, dedupe.Held, "invalid_api_key")
}

func TestSendOnlyKeyIsAskedOnceAndHoldsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	r.fake.SetKey(testKey, fakeresend.SendOnly)
	req := r.lookFor("k", hello)
	r.send("k", hello)
	for range 3 {
		r.wantResult(r.wantVerdict(req, dedupe.Unavailable).Result, dedupe.Doubt, "lookup_not_allowed")
	}
	r.wantCalls(fakeresend.OpList, 1)
	r.apiKey = secret.New("re_full_access")
	r.wantVerdict(req, dedupe.Match)
}

func TestWaitingLookObeysItsContext(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	req := r.lookFor("k", hello)
	arrived := make(chan struct{})
	r.fake.SetFaults(func(c fakeresend.Call) fakeresend.Fault {
		if c.N > 1 {
			return fakeresend.Fault{}
		}
		close(arrived)
		return fakeresend.Fault{Kind: fakeresend.Hang}
	})
	leaderCtx, stopLeader := context.WithCancel(t.Context())
	leader := make(chan senders.LookResult, 1)
	go func() { leader <- r.Look(leaderCtx, req) }()
	<-arrived

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	r.wantResult(r.Look(ctx, req).Result, dedupe.Doubt, "lookup_interrupted")
	stopLeader()
	if got := <-leader; got.Verdict != dedupe.Inconclusive {
		t.Errorf("the stopped look got %+v", got)
	}
	r.wantVerdict(req, dedupe.NoMatch)
}

func TestKnownIDIsFetchedWithoutListing(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	id := r.send("k", hello).ProviderID
	r.wantVerdict(senders.LookRequest{Key: "k", ProviderID: id}, dedupe.Match)
	r.wantVerdict(senders.LookRequest{Key: "other", ProviderID: id}, dedupe.Conflict)
	r.wantVerdict(senders.LookRequest{Key: "k", ProviderID: "missing"}, dedupe.Inconclusive)
	r.wantCalls(fakeresend.OpList, 0)
}

func TestScanStopsAtItsCapacity(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	r.shared.capacity = 200
	old := r.lookFor("old", hello)
	r.fill(500)
	r.advance(time.Hour)
	recent := r.lookFor("recent", hello)
	r.send("recent", hello)
	r.wantResult(r.wantVerdict(old, dedupe.Inconclusive).Result, dedupe.Doubt, "lookup_too_far")
	r.wantVerdict(recent, dedupe.Match)
	r.wantCalls(fakeresend.OpList, 2)
}
