package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// minSecretBytes comes from the specification.
const minSecretBytes = 24

const secretHint = `; make one with: echo "whsec_$(openssl rand -base64 32)"`

var errNoSecret = errors.New("the signing secret is empty" + secretHint)

// signer is a decoded secret.
type signer []byte

// sign follows Standard Webhooks, whose own library checks it in the tests. That
// library copies the body twice to sign it, which slows a drain.
func (key signer) sign(id string, now time.Time, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + strconv.FormatInt(now.Unix(), 10) + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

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
	return key, nil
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
		if signatures != "" {
			signatures += " "
		}
		signatures += key.sign(id, now, body)
	}
	if signatures == "" {
		return "", fault
	}
	return signatures, nil
}
