package receiver

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"encoding/base64"
	"fmt"
	"hash"
	"io"
	"strconv"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
)

// request holds the buffers that one connection reuses.
type request struct {
	mac                              hash.Hash
	id, timestamp, signature, length []byte
	signed, sum, expected            []byte
	body                             [hook.BodyBytes]byte
}

// read takes one request, checks it and returns its message's number.
func (q *request) read(in *bufio.Reader) (int, error) {
	if err := q.readHeader(in); err != nil {
		return 0, fmt.Errorf("read a request: %w", err)
	}
	if length, _ := strconv.Atoi(string(q.length)); length != len(q.body) {
		return 0, fmt.Errorf("%q has a Content-Length of %q, not %d", q.id, q.length, len(q.body))
	}
	if _, err := io.ReadFull(in, q.body[:]); err != nil {
		return 0, fmt.Errorf("read the body of %q: %w", q.id, err)
	}
	if !q.wellSigned() {
		return 0, fmt.Errorf("%q is badly signed", q.id)
	}
	number := bytes.TrimPrefix(q.id, []byte(hook.KeyPrefix))
	if !bytes.Equal(number, q.body[len(hook.BodyPrefix):][:hook.Digits]) {
		return 0, fmt.Errorf("%q has another message's body", q.id)
	}
	return strconv.Atoi(string(number))
}

func (q *request) readHeader(in *bufio.Reader) error {
	q.id, q.timestamp, q.signature, q.length = q.id[:0], q.timestamp[:0], q.signature[:0], q.length[:0]
	for {
		line, err := in.ReadSlice('\n')
		if err != nil || len(line) <= len("\r\n") {
			return err
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		switch {
		case named(name, "webhook-id"):
			q.id = append(q.id, value...)
		case named(name, "webhook-timestamp"):
			q.timestamp = append(q.timestamp, value...)
		case named(name, "webhook-signature"):
			q.signature = append(q.signature, value...)
		case named(name, "content-length"):
			q.length = append(q.length, value...)
		}
	}
}

func named(name []byte, want string) bool {
	return len(name) == len(want) && bytes.EqualFold(name, []byte(want))
}

func (q *request) wellSigned() bool {
	q.signed = append(append(q.signed[:0], q.id...), '.')
	q.signed = append(append(q.signed, q.timestamp...), '.')
	q.mac.Reset()
	q.mac.Write(q.signed)
	q.mac.Write(q.body[:])
	q.sum = q.mac.Sum(q.sum[:0])
	q.expected = base64.StdEncoding.AppendEncode(append(q.expected[:0], "v1,"...), q.sum)
	return hmac.Equal(q.expected, q.signature)
}
