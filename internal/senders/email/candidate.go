package email

import (
	"cmp"
	"context"
	"hash/maphash"
	"net/mail"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// listed is an email as Resend's list shows it: without tags.
type listed struct {
	ID        string   `json:"id"`
	To        []string `json:"to"`
	Subject   string   `json:"subject"`
	CreatedAt string   `json:"created_at"`
}

// entry is what a scan keeps of an email. Hashes give it a fixed size.
type entry struct {
	id                  string
	created             time.Time
	recipients, subject uint64
	// tag is the value of keyTag, once fetched.
	tag     string
	fetched bool
}

func (item listed) entry() (entry, bool) {
	for _, layout := range []string{"2006-01-02 15:04:05Z07", "2006-01-02 15:04:05Z07:00", time.RFC3339} {
		if created, err := time.Parse(layout, item.CreatedAt); err == nil {
			e := entry{id: item.ID, created: created.UTC(), recipients: hashRecipients(item.To), subject: hashText(item.Subject)}
			return e, validID(item.ID) && len(item.To) > 0
		}
	}
	return entry{}, false
}

var seed = maphash.MakeSeed()

// hashText ignores case and spacing, which Resend may not keep.
func hashText(text string) uint64 {
	return maphash.String(seed, strings.ToLower(strings.Join(strings.Fields(text), " ")))
}

// hashRecipients also ignores names, order, repeats, and whether a domain is in
// punycode. A stored request and Resend's list may each have either form.
func hashRecipients(to []string) uint64 {
	bare := make([]string, len(to))
	for i, address := range to {
		bare[i] = strings.ToLower(bareAddress(address))
	}
	slices.Sort(bare)
	return hashText(strings.Join(slices.Compact(bare), ","))
}

// bareAddress drops the name, and puts the domain in punycode.
func bareAddress(address string) string {
	if converted, err := senders.ASCIIAddress(address); err == nil {
		address = converted
	}
	if parsed, err := mail.ParseAddress(address); err == nil {
		address = parsed.Address
	}
	return address
}

// nextCandidate puts the most likely email first in l.candidates, if any is left.
func (l *look) nextCandidate() bool {
	entries, had := l.scan.entries, len(l.candidates)
	for ; l.examined < len(entries); l.examined++ {
		e := &entries[l.examined]
		if e.recipients != l.recipients || (!l.anySubject && e.subject != l.subject) || e.created.Before(l.since) {
			continue
		}
		if e.tag == l.tag {
			l.candidates = []int{l.examined}
			return true
		}
		if !e.fetched {
			l.candidates = append(l.candidates, l.examined)
		}
	}
	if len(l.candidates) > had {
		// Try those nearest to the first request in doubt, which most often made the email.
		distance := func(i int) time.Duration { return entries[i].created.Sub(l.req.Since).Abs() }
		slices.SortFunc(l.candidates, func(a, b int) int { return cmp.Compare(distance(a), distance(b)) })
	}
	return len(l.candidates) > 0
}

func (l *look) fetchCandidate(ctx context.Context) *senders.LookResult {
	e := &l.scan.entries[l.candidates[0]]
	l.candidates = l.candidates[1:]
	if !e.fetched {
		tag, failed := l.fetchTag(ctx, e.id)
		if failed != nil {
			return failed
		}
		// Cutting the tag bounds the scan's memory. One byte more than a hash is
		// kept, so that a longer tag does not become a match.
		e.tag, e.fetched = strings.Clone(tag[:min(len(tag), len(l.tag)+1)]), true
	}
	if e.tag == l.tag {
		return match(e.id)
	}
	return nil
}
