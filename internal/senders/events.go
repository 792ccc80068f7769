package senders

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

// Listener is a Provider that posts signed events. It must also be an Attester or a HintReader.
type Listener interface {
	// Listens reports whether the destination has a secret to check events with.
	Listens() bool
	// Hear checks a request's signature and age, and reads its event, with no I/O. It returns
	// ErrNotOurs for a genuine event that cannot be about a message. Any other error refuses
	// the request, and is fit to show to whoever made it.
	Hear(header http.Header, body []byte) (Event, error)
}

// Attester is a Listener whose events are believed: each proves that its message was accepted.
type Attester interface {
	// Attests reports whether an event is about the given request, which is as Prepared.Frozen.
	// SameObject means that the message is already known to have made the event's object.
	Attests(e Event, request []byte, sameObject bool) bool
}

// Stamper is a Sender that marks what it sends with the environment, so that it can tell
// its own events from those of another deployment that shares the provider's account.
type Stamper interface {
	// Stamp is called once, before any other method.
	Stamp(environment string)
}

// Event is what is kept of an event that a provider posted.
type Event struct {
	// ID is the same in each delivery of the event. Type is the provider's name for it.
	ID, Type string
	// Name is the event to record about the message, such as email.bounced, or empty.
	Name string
	At   time.Time
	// Object is the provider id of the message. Part is a dispute or refund of that object, or empty.
	Object, Part string
	// Scope is the connected account or the environment that the object belongs to, or empty.
	Scope string
	// Owner is not stored. If it is zero, only a read of the object can show whose it is.
	Owner  Owner
	Detail EventDetail
}

// Owner is what an object says of the message that made it. Any part may be empty.
type Owner struct {
	// Key is the dedupe key, and KeyHash is its dedupe.Hash.
	Key, KeyHash string
	Customer     string
}

// EventDetail is the column "detail" of outbox.provider_events.
type EventDetail struct {
	To []string `json:"to,omitempty"`
	// ID, Amount and Currency are a refund's or a dispute's.
	ID       string `json:"id,omitempty"`
	Amount   int64  `json:"amount,omitempty"`
	Currency string `json:"currency,omitempty"`
	Type     string `json:"type,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Message  string `json:"message,omitempty"`
}

// The answers of Hear that every provider shares.
var (
	ErrNotOurs      = errors.New("the event is about nothing that this outbox sent")
	ErrBadSignature = errors.New("the signature does not match; check that webhook_secret is this endpoint's, and that no proxy changes the body")
	ErrNoEvent      = errors.New("the body is signed, but is not an event of this provider")
)

// EventTolerance is how far an event's signing time may be from ours, either way.
const EventTolerance = 5 * time.Minute

// CheckEventTime refuses a signature's time, in Unix seconds, unless it is within EventTolerance.
func CheckEventTime(text string) error {
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return errors.New("the signature has no timestamp in seconds")
	}
	if now, slack := time.Now().Unix(), int64(EventTolerance/time.Second); seconds < now-slack || seconds > now+slack {
		return fmt.Errorf("the signature's timestamp is more than %s from now; check this machine's clock", duration.Format(EventTolerance))
	}
	return nil
}

// WebhookSecretField is webhook_secret, which holds one secret or several. Check tests each.
func WebhookSecretField(to *secret.Value, check func(string) error) Field {
	return Field{Key: "webhook_secret", Secret: to, Optional: true, Accept: func(text string) error {
		all := WebhookSecrets(text)
		if len(all) == 0 {
			return errors.New("this holds no secret; copy the endpoint's signing secret from the provider")
		}
		for _, one := range all {
			if err := check(one); err != nil {
				return err
			}
		}
		return nil
	}}
}

// WebhookSecrets splits the text of webhook_secret at spaces and commas.
func WebhookSecrets(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
