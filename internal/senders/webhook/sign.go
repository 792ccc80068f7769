package webhook

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// minSecretBytes comes from the specification. The library takes any length.
const minSecretBytes = 24

const secretHint = `; make one with: echo "whsec_$(openssl rand -base64 32)"`

var errNoSecret = errors.New("the signing secret is empty" + secretHint)

type signer = *standardwebhooks.Webhook

// CheckSecret says why a secret cannot sign. The error never quotes the secret.
func CheckSecret(text string) error {
	_, err := parseSecret(text)
	return err
}

func parseSecret(text string) (signer, error) {
	key, err := base64.StdEncoding.DecodeString(encodedKey(text))
	switch {
	case err != nil:
		return nil, errors.New("the signing secret must be whsec_ followed by padded standard base64" + secretHint)
	case len(key) == 0:
		return nil, errNoSecret
	case len(key) < minSecretBytes:
		return nil, fmt.Errorf("the signing secret must decode to at least %d bytes%s", minSecretBytes, secretHint)
	}
	return standardwebhooks.NewWebhookRaw(key)
}

func encodedKey(secret string) string { return strings.TrimPrefix(trim(secret), "whsec_") }

// sign returns the webhook-signature header. It skips an unusable secret if
// another works, so that rotating a broken secret mends an endpoint at once.
func (s *Sender) sign(secrets []string, id string, now time.Time, body []byte) (string, error) {
	signatures, fault := "", errNoSecret
	for _, text := range secrets {
		key, err := s.signers.get(text, parseSecret)
		if err != nil {
			fault = err
			continue
		}
		signature, err := key.Sign(id, now, body)
		if err != nil {
			return "", fmt.Errorf("sign: %w", err)
		}
		if signatures != "" {
			signatures += " "
		}
		signatures += signature
	}
	if signatures == "" {
		return "", fault
	}
	return signatures, nil
}
