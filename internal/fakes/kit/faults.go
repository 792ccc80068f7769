package kit

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/receiver"
)

const longestDelay = 10 * time.Minute

// LoseReply is the fault that does the work and then closes the connection.
const LoseReply = "lose_reply"

// Fault makes some of a provider's requests go wrong.
type Fault struct {
	Provider word `json:"provider"`
	Name     word `json:"fault"`
	// Delay comes before the work, and needs no Name.
	Delay string `json:"delay"`
	// Key, if set, spares the requests of other messages.
	Key string `json:"key"`
	// Reads aims the fault at the requests that change nothing, in place of those that do.
	Reads bool `json:"reads"`
	// Times is how many requests it strikes, or nil for all.
	Times *int `json:"times"`

	delay time.Duration
}

// play is one fault as each of the fakes knows it.
type play struct {
	resend   fakeresend.Fault
	stripe   fakestripe.Fault
	receiver receiver.Fault
}

var plays = map[word]play{
	"": {},
	"drop": {
		fakeresend.Fault{Kind: fakeresend.Drop},
		fakestripe.Fault{Kind: fakestripe.DropBefore},
		receiver.Fault{Drop: true},
	},
	LoseReply: {
		fakeresend.Fault{Kind: fakeresend.AcceptThenDrop},
		fakestripe.Fault{Kind: fakestripe.DropAfter},
		receiver.Fault{Accept: true, Drop: true},
	},
	"error": {
		fakeresend.Fault{Kind: fakeresend.Fail500},
		fakestripe.Fault{Kind: fakestripe.Error500},
		receiver.Fault{Status: http.StatusInternalServerError},
	},
	"error_after": {
		fakeresend.Fault{Kind: fakeresend.AcceptThen500},
		fakestripe.Fault{Kind: fakestripe.Error500Charged},
		receiver.Fault{Accept: true, Status: http.StatusInternalServerError},
	},
	"bad_gateway": {
		fakeresend.Fault{Kind: fakeresend.HTML502},
		fakestripe.Fault{Kind: fakestripe.BadGateway},
		receiver.Fault{Status: http.StatusBadGateway},
	},
	"rate_limit": {
		fakeresend.Fault{Kind: fakeresend.Refuse, Status: http.StatusTooManyRequests, Name: "rate_limit_exceeded", Message: "Too many requests."},
		fakestripe.Fault{Kind: fakestripe.RateLimit},
		receiver.Fault{Status: http.StatusTooManyRequests},
	},
	"unauthorized": {
		fakeresend.Fault{Kind: fakeresend.Refuse, Status: http.StatusUnauthorized, Name: "validation_error", Message: "API key is invalid"},
		fakestripe.Fault{Kind: fakestripe.Unauthorized},
		receiver.Fault{Status: http.StatusUnauthorized},
	},
	"refuse": {
		fakeresend.Fault{Kind: fakeresend.Refuse, Status: http.StatusUnprocessableEntity, Name: "validation_error", Message: refusedOnRequest},
		fakestripe.Fault{Kind: fakestripe.Refuse, Refusal: fakestripe.Refusal{Code: "amount_too_large", Message: refusedOnRequest}},
		receiver.Fault{Status: http.StatusUnprocessableEntity, Body: refusedOnRequest},
	},
}

const refusedOnRequest = "Refused, as the test asked."

// AddFault arms a fault. Of several that fit a request, the oldest strikes.
func (f *Fakes) AddFault(fault Fault) error {
	_, err := howOften(fault.Times)
	err = cmp.Or(fault.Provider.oneOf("provider", Resend, Stripe, Receiver), fault.Name.oneOf("fault", slices.Sorted(maps.Keys(plays))...), err)
	if err != nil {
		return err
	}
	if fault.Delay != "" {
		if fault.delay, err = duration.Parse(strings.TrimSpace(fault.Delay)); err != nil || fault.delay <= 0 || fault.delay > longestDelay {
			return bad(`delay: must be a time such as "500ms" or "5s", of at most %s`, duration.Format(longestDelay))
		}
	}
	switch {
	case fault.Name == "" && fault.delay == 0:
		return bad("give a fault, a delay or both")
	case fault.Reads && (fault.Provider == Receiver || fault.Key != "" || fault.Name == "refuse"):
		return bad("reads: is only for resend and stripe, with no key, and not for the fault refuse")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = append(f.faults, &fault)
	return nil
}

func (f *Fakes) clearFaults(nothing) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = nil
	return nil
}

// strike uses up one turn of the fault that fits a request, if any does.
func (f *Fakes) strike(provider word, wireKey string, read bool) (play, time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := dedupeKey(wireKey)
	for i, fault := range f.faults {
		if fault.Provider != provider || fault.Reads != read || (fault.Key != "" && !isKey(key, fault.Key)) {
			continue
		}
		if fault.Times != nil {
			if fault.Times = new(*fault.Times - 1); *fault.Times == 0 {
				f.faults = slices.Delete(f.faults, i, i+1)
			}
		}
		return plays[fault.Name], fault.delay
	}
	return play{}, 0
}

// The fakes apply their own Delay only to a request that runs, so these hooks wait for themselves.

func (f *Fakes) resendFault(c fakeresend.Call) fakeresend.Fault {
	p, delay := f.strike(Resend, c.Key, c.Op != fakeresend.OpSend)
	time.Sleep(delay)
	return p.resend
}

func (f *Fakes) stripeFault(c fakestripe.Call) fakestripe.Fault {
	p, delay := f.strike(Stripe, c.Key, !c.Op.Writes())
	time.Sleep(delay)
	return p.stripe
}

func (f *Fakes) receiverFault(c receiver.Call) receiver.Fault {
	p, delay := f.strike(Receiver, c.ID, false)
	time.Sleep(delay)
	return p.receiver
}
