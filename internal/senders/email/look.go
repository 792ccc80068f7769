package email

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	// skewMargin allows for Resend's clock being behind the database's.
	skewMargin = 5 * time.Minute
	// deniedFor is how long looks leave Resend alone after it refused to let the key read.
	deniedFor = 10 * time.Minute
	// keepScanFor is how long an unused scan stays in memory.
	keepScanFor = 30 * time.Minute
)

// sharedScan is what the looks of one Sender share. Resend cannot filter its list
// of emails, so they page through it together instead of once each.
type sharedScan struct {
	// turn is the lock for the other fields. A look takes it for one request at a
	// time. It is a channel so that waiting for it can obey a context.
	turn chan struct{}
	// keyHash identifies the API key that made the scan. A new key may belong to
	// another team, with other emails, so it starts a new scan.
	keyHash [sha256.Size]byte
	// deniedAt is when Resend last said that this key may not read.
	deniedAt time.Time
	scan     *scan
	// forget drops a scan that has not been used for keepScanFor.
	forget   *time.Timer
	capacity int
}

func newSharedScan() *sharedScan {
	return &sharedScan{turn: make(chan struct{}, 1), capacity: maxListed}
}

// dropScan lets the next look start over. The caller has taken the turn.
func (shared *sharedScan) dropScan() { shared.scan = nil }

// look is one call of Look. Its steps return nil to go on, or the result.
type look struct {
	sender  *Sender
	req     senders.LookRequest
	apiKey  string
	started time.Time
	tag     string

	recipients, subject uint64
	anySubject          bool
	since               time.Time

	scan *scan
	// notBefore is how fresh the scan must be to prove a NoMatch: its newest
	// emails must have been read starting at this time or later.
	notBefore time.Time
	// examined counts the scan's entries that were compared with this message.
	examined int
	// candidates are the positions of the entries with its recipients and subject.
	// The list shows no tags, so each must be fetched to see whether it is the one.
	candidates []int
}

// Look finds an email by the tag that holds its key's hash. The first email
// with that tag is a Match: a second would not make the message any less sent.
func (s *Sender) Look(ctx context.Context, req senders.LookRequest) senders.LookResult {
	l := &look{
		sender: s, req: req, apiKey: req.Credential.Or(s.Credential).Key.Reveal(), started: time.Now(),
		tag: dedupe.Hash(req.Key), since: req.Since.Add(-skewMargin),
	}
	if req.ProviderID == "" {
		var sent struct {
			To       []string  `json:"to"`
			Subject  string    `json:"subject"`
			Template *struct{} `json:"template"`
		}
		if json.Unmarshal(req.Frozen, &sent) != nil || len(sent.To) == 0 {
			return *lookResult(dedupe.Unavailable, "request_unreadable", "the stored request is missing or unreadable")
		}
		// A template can supply the subject, or fill variables into it.
		l.recipients, l.subject, l.anySubject = hashRecipients(sent.To), hashText(sent.Subject), sent.Template != nil
	}
	for {
		select {
		case <-ctx.Done():
			return *interrupted()
		case s.shared.turn <- struct{}{}:
		}
		found := l.step(ctx, s.shared)
		<-s.shared.turn
		if found != nil {
			return *found
		}
	}
}

// step makes at most one request.
func (l *look) step(ctx context.Context, shared *sharedScan) *senders.LookResult {
	if hash := sha256.Sum256([]byte(l.apiKey)); hash != shared.keyHash {
		if l.apiKey != l.sender.currentKey() {
			return interrupted()
		}
		shared.keyHash, shared.deniedAt = hash, time.Time{}
		shared.dropScan()
	}
	if !shared.deniedAt.IsZero() && time.Since(shared.deniedAt) < deniedFor {
		return notAllowed()
	}
	if l.req.ProviderID != "" {
		return l.byID(ctx)
	}
	l.join(shared)
	if !l.scan.reaches(l.since) {
		return l.extendOld(ctx)
	}
	// Candidates come before the refresh, since a match needs no fresh list.
	if l.nextCandidate() {
		return l.fetchCandidate(ctx)
	}
	listed, fresh := l.freshness()
	if !fresh {
		return l.extendNew(ctx)
	}
	found := lookResult(dedupe.NoMatch, "not_listed", "Resend lists no email with this key's tag")
	found.Age = time.Since(listed)
	return found
}

// freshness says when the read began that a NoMatch would rest on, and whether that is late enough.
func (l *look) freshness() (listed time.Time, fresh bool) {
	if l.req.MaxAge > 0 {
		return l.scan.rechecked, !l.scan.rechecked.Before(l.started.Add(-l.req.MaxAge))
	}
	return l.scan.began, !l.scan.began.Before(l.notBefore)
}

// join attaches the look to the current scan, which it starts if need be.
func (l *look) join(shared *sharedScan) {
	if shared.scan == nil {
		shared.scan = &scan{known: map[string]struct{}{}}
	}
	if shared.forget == nil {
		shared.forget = time.AfterFunc(keepScanFor, func() {
			shared.turn <- struct{}{}
			shared.dropScan()
			<-shared.turn
		})
	}
	shared.forget.Reset(keepScanFor)
	if l.scan == shared.scan {
		return
	}
	l.scan, l.examined, l.candidates, l.notBefore = shared.scan, 0, nil, l.started
	if shared.scan.pagedAt.After(l.started) && shared.scan.pagedFor.Before(l.started) {
		// Another look was paging while this one waited for its turn. Accepting the
		// same freshness lets one pass answer both; LookResult.Age tells the caller.
		l.notBefore = shared.scan.pagedFor
	}
}

func (l *look) byID(ctx context.Context) *senders.LookResult {
	id := l.req.ProviderID
	if !validID(id) {
		return lookResult(dedupe.Unavailable, codeEmailNotFound, "the provider id is not an id of Resend's")
	}
	tag, failed := l.fetchTag(ctx, id)
	switch {
	case failed != nil:
		return failed
	case tag != "" && tag != l.tag:
		return lookResult(dedupe.Conflict, "email_differs", "the email with this id was sent for another key")
	default:
		return match(id)
	}
}

// fetchTag returns the value of an email's keyTag, if it has one.
func (l *look) fetchTag(ctx context.Context, id string) (string, *senders.LookResult) {
	var email struct {
		ID   string     `json:"id"`
		Tags tagsByName `json:"tags"`
	}
	failed := l.get(ctx, "emails/"+id, func(body []byte) bool {
		return json.Unmarshal(body, &email) == nil && email.ID == id
	})
	if failed != nil {
		if failed.Result.Status == http.StatusNotFound {
			failed = lookResult(dedupe.Inconclusive, codeEmailNotFound, "Resend does not show the email "+id)
		}
		return "", failed
	}
	if scope := email.Tags[environmentTag]; scope != "" && scope != l.sender.environment {
		// Another environment has used the same key.
		return "", nil
	}
	return email.Tags[keyTag], nil
}

// get makes one paced request, and returns nil if read accepted the reply.
func (l *look) get(ctx context.Context, path string, read func([]byte) bool) *senders.LookResult {
	if ctx.Err() != nil || (l.req.Pace != nil && l.req.Pace(ctx) != nil) {
		return interrupted()
	}
	if l.req.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.req.Timeout)
		defer cancel()
	}
	result := l.sender.call(ctx, l.apiKey, http.MethodGet, path, senders.Request{},
		func(body []byte) (string, bool) { return "", read(body) })
	switch {
	case result.Outcome == dedupe.Sent:
		return nil
	case result.Code == codeRestrictedKey:
		l.sender.shared.deniedAt = time.Now()
		return notAllowed()
	case result.Outcome == dedupe.Throttled, result.Code == codeInvalidAPIKey, result.Code == codeSuspendedKey:
	default:
		// Any other failed read must neither fail the message nor stop its destination.
		result.Outcome, result.Caution = dedupe.Doubt, ""
		if result.Status/100 == 4 {
			result.Code = "lookup_failed"
		}
	}
	return &senders.LookResult{Verdict: dedupe.Inconclusive, Result: result}
}

func lookResult(verdict dedupe.Verdict, code, detail string) *senders.LookResult {
	return &senders.LookResult{Verdict: verdict, Result: senders.Result{Code: code, Detail: detail}}
}

func match(id string) *senders.LookResult {
	return &senders.LookResult{
		Verdict: dedupe.Match,
		Result:  senders.Result{Outcome: dedupe.Sent, Status: http.StatusOK, ProviderID: id},
	}
}

func interrupted() *senders.LookResult {
	return lookResult(dedupe.Inconclusive, "lookup_interrupted", "the look-up was stopped before it finished")
}

func notAllowed() *senders.LookResult {
	return lookResult(dedupe.Unavailable, "lookup_not_allowed", "the API key may not read emails: look-ups need full access")
}
