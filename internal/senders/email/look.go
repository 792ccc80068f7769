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
	// deniedFor is how long a key that may not read is not tried again.
	deniedFor = 10 * time.Minute
	// keepScanFor is how long an unused scan stays in memory.
	keepScanFor = 30 * time.Minute
)

// finder is what the look-ups of one Sender share.
type finder struct {
	// turn guards the rest. It is held for one request at a time, and is a
	// channel so that waiting for it can obey a context.
	turn chan struct{}
	// keyHash ties what is known to one API key: another may be another team's.
	keyHash  [sha256.Size]byte
	deniedAt time.Time
	scan     *scan
	forget   *time.Timer
	capacity int
}

func newFinder() *finder { return &finder{turn: make(chan struct{}, 1), capacity: maxListed} }

// dropScan lets the next look-up start over. The caller holds the turn.
func (f *finder) dropScan() { f.scan = nil }

// look is one call of Look. Its steps return nil to go on, or the finding.
type look struct {
	sender  *Sender
	query   senders.LookRequest
	apiKey  string
	started time.Time
	tag     string

	recipients, subject uint64
	anySubject          bool
	since               time.Time

	scan *scan
	// notBefore is the earliest start of a list that may support a NoMatch.
	notBefore time.Time
	// examined counts the scan's entries that were considered for candidates.
	examined   int
	candidates []int
}

// Look finds an email by the tag that holds its key's hash. The first email
// with that tag is a Match: a second would not make the message any less sent.
func (s *Sender) Look(ctx context.Context, query senders.LookRequest) senders.LookResult {
	l := &look{
		sender: s, query: query, apiKey: s.currentKey(), started: time.Now(),
		tag: dedupe.Hash(query.Key), since: query.Since.Add(-skewMargin),
	}
	if query.ProviderID == "" {
		var sent struct {
			To       []string  `json:"to"`
			Subject  string    `json:"subject"`
			Template *struct{} `json:"template"`
		}
		if json.Unmarshal(query.Frozen, &sent) != nil || len(sent.To) == 0 {
			return *finding(dedupe.Unavailable, "request_unreadable", "the stored request is missing or unreadable")
		}
		// A template can supply the subject, or fill variables into it.
		l.recipients, l.subject, l.anySubject = hashRecipients(sent.To), hashText(sent.Subject), sent.Template != nil
	}
	for {
		select {
		case <-ctx.Done():
			return *interrupted()
		case s.finder.turn <- struct{}{}:
		}
		found := l.step(ctx, s.finder)
		<-s.finder.turn
		if found != nil {
			return *found
		}
	}
}

// step makes at most one request.
func (l *look) step(ctx context.Context, f *finder) *senders.LookResult {
	if hash := sha256.Sum256([]byte(l.apiKey)); hash != f.keyHash {
		if l.apiKey != l.sender.currentKey() {
			return interrupted()
		}
		f.keyHash, f.deniedAt = hash, time.Time{}
		f.dropScan()
	}
	if !f.deniedAt.IsZero() && time.Since(f.deniedAt) < deniedFor {
		return notAllowed()
	}
	if l.query.ProviderID != "" {
		return l.byID(ctx)
	}
	l.join(f)
	if !l.scan.reaches(l.since) {
		return l.extendOld(ctx)
	}
	// Candidates come before the refresh, since a match needs no fresh list.
	if l.nextCandidate() {
		return l.checkCandidate(ctx)
	}
	if l.scan.began.Before(l.notBefore) {
		return l.extendNew(ctx)
	}
	found := finding(dedupe.NoMatch, "not_listed", "Resend lists no email with this key's tag")
	found.Age = time.Since(l.scan.began)
	return found
}

// join attaches the look to the current scan, which it starts if need be.
func (l *look) join(f *finder) {
	if f.scan == nil {
		f.scan = &scan{known: map[string]struct{}{}}
	}
	if f.forget == nil {
		f.forget = time.AfterFunc(keepScanFor, func() {
			f.turn <- struct{}{}
			f.dropScan()
			<-f.turn
		})
	}
	f.forget.Reset(keepScanFor)
	if l.scan == f.scan {
		return
	}
	l.scan, l.examined, l.candidates, l.notBefore = f.scan, 0, nil, l.started
	if f.scan.pagedAt.After(l.started) && f.scan.pagedFor.Before(l.started) {
		// A page arrived while this look waited, so it shares a scan in progress.
		l.notBefore = f.scan.pagedFor
	}
}

func (l *look) byID(ctx context.Context) *senders.LookResult {
	id := l.query.ProviderID
	if !validID(id) {
		return finding(dedupe.Unavailable, "email_not_found", "the provider id is not an id of Resend's")
	}
	tag, failed := l.fetchTag(ctx, id)
	switch {
	case failed != nil:
		return failed
	case tag != "" && tag != l.tag:
		return finding(dedupe.Conflict, "email_differs", "the email with this id was sent for another key")
	default:
		return match(id)
	}
}

// fetchTag returns the value of an email's keyTag, if it has one.
func (l *look) fetchTag(ctx context.Context, id string) (string, *senders.LookResult) {
	var email struct {
		ID   string `json:"id"`
		Tags []tag  `json:"tags"`
	}
	failed := l.get(ctx, "emails/"+id, func(body []byte) bool {
		return json.Unmarshal(body, &email) == nil && email.ID == id
	})
	if failed != nil {
		if failed.Result.Status == http.StatusNotFound {
			return "", finding(dedupe.Inconclusive, "email_not_found", "Resend does not show the email "+id)
		}
		return "", failed
	}
	for _, t := range email.Tags {
		if t.Name == keyTag {
			return t.Value, nil
		}
	}
	return "", nil
}

// get makes one paced request, and returns nil if read accepted the reply.
func (l *look) get(ctx context.Context, path string, read func([]byte) bool) *senders.LookResult {
	if ctx.Err() != nil || (l.query.Pace != nil && l.query.Pace(ctx) != nil) {
		return interrupted()
	}
	if l.query.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.query.Timeout)
		defer cancel()
	}
	result := l.sender.call(ctx, l.apiKey, http.MethodGet, path, senders.Request{},
		func(body []byte) (string, bool) { return "", read(body) })
	switch {
	case result.Outcome == dedupe.Sent:
		return nil
	case result.Code == codeRestrictedKey:
		l.sender.finder.deniedAt = time.Now()
		return notAllowed()
	case result.Outcome == dedupe.Throttled, result.Code == codeInvalidAPIKey, result.Code == codeSuspendedKey:
	default:
		// Any other failure to read says nothing of the message, or of sending.
		result.Outcome, result.Caution = dedupe.Doubt, ""
		if result.Status/100 == 4 {
			result.Code = "lookup_failed"
		}
	}
	return &senders.LookResult{Verdict: dedupe.Inconclusive, Result: result}
}

func finding(verdict dedupe.Verdict, code, detail string) *senders.LookResult {
	return &senders.LookResult{Verdict: verdict, Result: senders.Result{Code: code, Detail: detail}}
}

func match(id string) *senders.LookResult {
	return &senders.LookResult{
		Verdict: dedupe.Match,
		Result:  senders.Result{Outcome: dedupe.Sent, Status: http.StatusOK, ProviderID: id},
	}
}

func interrupted() *senders.LookResult {
	return finding(dedupe.Inconclusive, "lookup_interrupted", "the look-up was stopped before it finished")
}

func notAllowed() *senders.LookResult {
	return finding(dedupe.Unavailable, "lookup_not_allowed", "the API key may not read emails: look-ups need full access")
}
