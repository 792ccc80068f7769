package email

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	maxListed = 200_000
	// Resend can add an email to its list late, behind newer ones that were already
	// read. To catch it, a refresh rereads the last listLag once in recheckEvery.
	listLag      = 10 * time.Minute
	recheckEvery = time.Minute
)

// scan is a gapless stretch of Resend's list, which runs from new to old. It
// grows at both ends, and an interrupted look leaves it for the next.
type scan struct {
	// entries are in the order found, so looks can keep positions in it.
	entries []entry
	known   map[string]struct{}
	// oldest is where paging to older emails goes on. complete means that there are none.
	oldest   entry
	complete bool
	newest   time.Time
	// began is when the last finished read of the newest emails started. An email
	// sent after it may be missing from the scan.
	began   time.Time
	refresh *refresh
	// rechecked is when the last refresh that reread listLag started. recheckedTo
	// is the time of the newest email that it saw, by Resend's clock.
	rechecked, recheckedTo time.Time
	// pagedAt is when the last page came, and pagedFor the notBefore of the look that read it.
	pagedAt, pagedFor time.Time
}

// refresh is an unfinished read from the top of the list down to what is known.
type refresh struct {
	began   time.Time
	cursor  string
	overlap bool
}

// page is one reply of the list. It has entries whenever more is set.
type page struct {
	entries []entry
	more    bool
}

func (s *scan) reaches(since time.Time) bool {
	return s.complete || (s.oldest.id != "" && s.oldest.created.Before(since))
}

func (s *scan) add(p page) {
	for _, e := range p.entries {
		if _, seen := s.known[e.id]; !seen {
			s.known[e.id] = struct{}{}
			s.entries = append(s.entries, e)
		}
		if e.created.After(s.newest) {
			s.newest = e.created
		}
	}
}

// extendOld reads the next older page. For an empty scan, that is the newest page.
func (l *look) extendOld(ctx context.Context) *senders.LookResult {
	s, began := l.scan, time.Now()
	// A tenth of the room is kept for new emails. Otherwise the look for one old
	// message would fill the scan, and the looks for recent ones would fail too.
	if len(s.entries) >= l.sender.shared.capacity/10*9 {
		return tooFar()
	}
	p, failed := l.readPage(ctx, s.oldest.id)
	if failed != nil {
		return failed
	}
	s.add(p)
	if s.began.IsZero() {
		s.began, s.rechecked, s.recheckedTo = began, began, s.newest
	}
	s.complete = !p.more
	if len(p.entries) > 0 {
		s.oldest = p.entries[len(p.entries)-1]
	}
	return nil
}

// extendNew reads one page of a refresh.
func (l *look) extendNew(ctx context.Context) *senders.LookResult {
	s := l.scan
	if len(s.entries) >= l.sender.shared.capacity {
		l.sender.shared.dropScan()
		return tooFar()
	}
	if s.refresh == nil || s.refresh.cursor == "" {
		s.refresh = &refresh{began: time.Now(), overlap: l.req.MaxAge > 0 || time.Since(s.rechecked) >= recheckEvery}
	}
	r := s.refresh
	p, failed := l.readPage(ctx, r.cursor)
	if failed != nil {
		return failed
	}
	done := !p.more
	if p.more {
		last := p.entries[len(p.entries)-1]
		_, joined := s.known[last.id]
		farEnough := !r.overlap || last.created.Before(s.recheckedTo.Add(-listLag))
		done = (joined && farEnough) || last.created.Before(s.oldest.created)
		r.cursor = last.id
	}
	s.add(p)
	if done {
		s.began, s.refresh = r.began, nil
		if r.overlap {
			s.rechecked, s.recheckedTo = r.began, s.newest
		}
	}
	return nil
}

func (l *look) readPage(ctx context.Context, after string) (page, *senders.LookResult) {
	path := "emails?limit=100"
	if after != "" {
		path += "&after=" + after
	}
	var p page
	failed := l.get(ctx, path, func(body []byte) bool { return p.decode(body, after) })
	if failed == nil {
		l.scan.pagedAt, l.scan.pagedFor = time.Now(), l.notBefore
		return p, nil
	}
	switch failed.Result.Status {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusUnprocessableEntity:
		// The cursor's email may have aged out of the list.
		l.sender.shared.dropScan()
	}
	return page{}, failed
}

// decode refuses a page that could hide an email or make paging endless.
func (p *page) decode(body []byte, after string) bool {
	var list struct {
		More *bool    `json:"has_more"`
		Data []listed `json:"data"`
	}
	if json.Unmarshal(body, &list) != nil || list.More == nil || list.Data == nil {
		return false
	}
	for _, item := range list.Data {
		e, ok := item.entry()
		if !ok {
			return false
		}
		p.entries = append(p.entries, e)
	}
	p.more = *list.More
	if len(p.entries) == 0 {
		return !p.more
	}
	first, last := p.entries[0], p.entries[len(p.entries)-1]
	return last.id != after && !first.created.Before(last.created)
}

func tooFar() *senders.LookResult {
	return lookResult(dedupe.Inconclusive, "lookup_too_far", "too many emails were sent since this one to search them all")
}
