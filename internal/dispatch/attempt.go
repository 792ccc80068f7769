package dispatch

import (
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

// beginAndSend sends a message that must not repeat. The attempt is committed before
// the request is made, so whoever takes the message after a crash finds it in doubt.
func (e *Engine) beginAndSend(p phases, t *task, credential senders.Credential, notAfter time.Time) {
	prepared, err := t.Request(t.crew.dest.Provider)
	if err != nil {
		t.skip(t.RefusePayload(err))
		return
	}
	t.Body = nil // The request replaces it, and either can be 10 MiB.
	a := outbox.Attempt{Message: t.Message, Charge: (*outbox.Charge)(prepared.Charge), Credential: credential.Fingerprint}
	if !t.Frozen {
		a.Request = prepared.Frozen
	}
	started := t.Now()
	switch begun, err := e.beginAttempt(a); {
	case begun:
		t.Attempts++
		e.send(p, t, started, senders.Request{Body: prepared.Frozen, Credential: credential}, notAfter)
	case err == nil && e.followsRestore(p, t, credential):
		t.Body, t.Frozen = prepared.Frozen, true
		e.look(p.working, t)
	default:
		e.notBegun(t, err)
	}
}

// attempt is a worker's wait for the commit that begins its attempt.
type attempt struct {
	outbox.Attempt
	begun chan bool
	err   error
}

// beginAttempt reports whether the attempt is known to be committed under the lease.
func (e *Engine) beginAttempt(a outbox.Attempt) (bool, error) {
	wait := &attempt{Attempt: a, begun: make(chan bool, 1)}
	e.attempts <- wait
	begun := <-wait.begun
	return begun, wait.err
}
