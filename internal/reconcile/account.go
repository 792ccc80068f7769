package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	// witnessEvery is how often a credential's witness is replaced, since providers forget old objects.
	witnessEvery = time.Hour
	// witnessRetry is the wait after a witness could not be stored.
	witnessRetry = time.Minute
	// witnessPatience bounds how long storing one delays the result of its message.
	witnessPatience = 2 * time.Second
)

// witnessed says when the present credential next needs a witness.
type witnessed struct {
	mu          sync.Mutex
	fingerprint string
	next        time.Time
}

// take reports whether a witness is due and, if so, puts the next one off.
func (w *witnessed) take(fingerprint string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	due := fingerprint != w.fingerprint || !time.Now().Before(w.next)
	if due {
		w.fingerprint, w.next = fingerprint, time.Now().Add(witnessEvery)
	}
	return due
}

func (w *witnessed) failed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.next = time.Now().Add(witnessRetry)
}

// Witness is told of each object that a credential makes. It stores one now and then, so
// that a later credential can show that it is of the same account.
func (r *Reconciler) Witness(ctx context.Context, m *outbox.Message, fingerprint, providerID string) error {
	if !r.witnessed.take(fingerprint) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, witnessPatience)
	defer cancel()
	err := r.Store.NoteWitness(ctx, m, fingerprint, providerID)
	if err != nil {
		r.witnessed.failed()
	}
	return err
}

// recognise asks whether a credential is of the account that a message's last request went to.
// The verdict is Match for yes and NoMatch for "nothing shows it". Any other is a failed read.
func (r *Reconciler) recognise(ctx context.Context, m *outbox.Message, with reading) senders.LookResult {
	witness, known, err := r.Store.Witness(ctx, m)
	switch {
	case err != nil:
		return databaseFault(err)
	case !known:
		return senders.LookResult{Verdict: dedupe.NoMatch}
	}
	return r.Provider.Recognise(ctx, senders.WitnessRequest{
		Witness: witness, Credential: with.credential, Timeout: r.Settings.Timeout, Pace: with.pace,
	})
}

func databaseFault(err error) senders.LookResult {
	return interruptedBy("cannot compare the API key with the earlier one", err)
}

func interruptedBy(what string, err error) senders.LookResult {
	const longestDetail = 300
	detail := senders.Clean(what+": "+err.Error(), longestDetail)
	return senders.LookResult{Result: senders.Result{Code: "look_interrupted", Detail: detail}}
}
