package senders

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

// Credential is an API key as it was at one moment. A key that is read from a file
// can change at any time, so an attempt takes one Credential for its commit and its request.
type Credential struct {
	// Fingerprint is a one-way hash of the key and the provider's address. It is stored.
	Fingerprint string
	Key         secret.Value
}

// NewCredential fixes a key's present text. Fingerprints are compared across releases, so their form never changes.
func NewCredential(baseURL, key string) Credential {
	const bytes = 16
	sum := sha256.Sum256([]byte("dispatcher credential\n" + strings.TrimRight(baseURL, "/") + "\n" + key))
	return Credential{Fingerprint: hex.EncodeToString(sum[:bytes]), Key: secret.New(key)}
}

// Or returns c, or the provider's present credential if c is the zero value.
func (c Credential) Or(present func() Credential) Credential {
	if c.Fingerprint == "" {
		return present()
	}
	return c
}

// Witness is an object that a credential made. Another credential that can read it is of the same account.
type Witness struct {
	ProviderID string
	// Account is Charge.Account, if the object is a charge.
	Account string
}

// WitnessRequest asks whether a credential can read a witness. Timeout and Pace are as in LookRequest.
type WitnessRequest struct {
	Witness
	Credential Credential
	Timeout    time.Duration
	Pace       func(ctx context.Context) error
}
