package dedupe

import "time"

// KeyRemembered is the error_code of a message that waits for its provider to forget an earlier refusal of it.
// Each further request needs a look first. If the key in truth belongs to a request that a restore
// forgot, that look finds its effect.
const KeyRemembered = "key_remembered"

// Refused is the latest refusal in a message's history that its provider may have stored under the key.
type Refused struct {
	// At is zero if there is none.
	At time.Time
	// Reopened means that the message has since been retried or replaced.
	Reopened bool
}

// KeyReply is how a reply shows that the provider knows the key.
type KeyReply uint8

const (
	// FreshReply shows nothing of the kind.
	FreshReply KeyReply = iota
	// OtherRequest says that the key was used with another request.
	OtherRequest
	// OldRefusal is the stored refusal of this same request.
	OldRefusal
)

// MayWaitOutKey reports whether a message can safely be sent once its key is forgotten. With
// these traits its window has closed by then, so no request can go without a look.
func (p Policy) MayWaitOutKey() bool { return p.RetriedInDoubt && !p.WindowFromDoubt && !p.MayRepeat }

// WaitForKey reports whether a reply comes from the message's own stored refusal, and if so the least
// wait before the next try. That grows while the provider has promised to keep the key, to spare it requests.
func (p Policy) WaitForKey(reply KeyReply, own Refused, now time.Time) (wait time.Duration, remembered bool) {
	const share = 8 // of the time since the refusal
	if !p.MayWaitOutKey() || own.At.IsZero() || reply == FreshReply || (reply == OldRefusal && !own.Reopened) {
		return 0, false
	}
	age := now.Sub(own.At)
	return max(min(age/share, p.KeyWindow-age), 0), true
}
