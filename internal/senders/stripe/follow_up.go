package stripe

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

// followUpFormat is one that the first release refuses to send.
const followUpFormat = 3

// followUp is the stored form of a retry, a void or a refund.
type followUp struct {
	Format int `json:"v"`
	senders.FollowUp
	// Method and Mandate are a retry's, if its payload names them.
	Method  string `json:"method,omitempty"`
	Mandate string `json:"mandate,omitempty"`
	// These three are a refund's.
	Reason          string `json:"reason,omitempty"`
	ReverseTransfer *bool  `json:"reverse_transfer,omitempty"`
	RefundFee       *bool  `json:"refund_application_fee,omitempty"`

	// Request is nil until a look has read the charge's intent.
	Request *followUpRequest `json:"request,omitempty"`
}

// followUpRequest is all that goes on the wire, and what the intent was like just before.
type followUpRequest struct {
	APIVersion string `json:"api_version"`
	Account    string `json:"account,omitempty"`
	Customer   string `json:"customer"`
	Intent     string `json:"intent"`
	Body       string `json:"body"`
	// LatestCharge is the intent's. If it has changed, an attempt to pay has run since.
	LatestCharge reference `json:"latest_charge,omitempty"`
}

func (f followUp) stored() []byte {
	stored, _ := json.Marshal(f) // It holds only texts, numbers and booleans.
	return stored
}

func storedFollowUp(stored []byte) (f followUp, ok bool) {
	ok = json.Unmarshal(stored, &f) == nil && f.Format == followUpFormat && slices.Contains(followUpKinds, f.Kind)
	return f, ok
}

var followUpKinds = []senders.FollowUpKind{senders.KindRetry, senders.KindVoid, senders.KindRefund}

// FollowUpOf implements senders.Payments.
func (*Sender) FollowUpOf(body []byte, frozen bool) *senders.FollowUp {
	if !frozen {
		top, err := parseJSON(body)
		if err != nil {
			return nil
		}
		prepared, _ := prepareFollowUp(followUpKind(top), top) // With an error, nothing is frozen.
		body = prepared.Frozen
	}
	if f, ok := storedFollowUp(body); ok {
		return &f.FollowUp
	}
	return nil
}

// followUpKind is empty for a payload that names no charge to follow.
func followUpKind(top strictjson.Value) (kind senders.FollowUpKind) {
	// Whoever reads the payload next reports its faults.
	_ = eachField(top, func(f field) error {
		kind = cmp.Or(kind, kindNamedBy(f.Name))
		return nil
	})
	return kind
}

func kindNamedBy(name string) senders.FollowUpKind {
	if kind, ok := strings.CutSuffix(name, "_of"); ok && slices.Contains(followUpKinds, senders.FollowUpKind(kind)) {
		return senders.FollowUpKind(kind)
	}
	return ""
}

var errNoFollowUp = errors.New("payload: names no charge to retry, void or refund")

func prepareFollowUp(kind senders.FollowUpKind, top strictjson.Value) (senders.Prepared, error) {
	if kind == "" {
		return senders.Prepared{}, errNoFollowUp
	}
	f := followUp{Format: followUpFormat, FollowUp: senders.FollowUp{Kind: kind}}
	err := top.Members(strictjson.Exact, func(m strictjson.Member) error {
		switch {
		case m.Kind() != strictjson.Null:
			return f.set(field{m})
		case m.Name == "amount" && kind == senders.KindRefund:
			// Elsewhere null is the same as absent. Here a sum over no rows would refund everything.
			return m.Errorf("is null; give minor units, or leave it out to refund all that is left")
		}
		return nil
	})
	if err != nil {
		return senders.Prepared{}, err
	}
	return senders.Prepared{Frozen: f.stored()}, nil
}

// followUpFields are those that each kind takes besides the charge's key.
var followUpFields = map[senders.FollowUpKind][]string{
	senders.KindRetry:  {"payment_method", "mandate"},
	senders.KindRefund: {"amount", "reason", "reverse_transfer", "refund_application_fee"},
}

func (f *followUp) set(member field) (err error) {
	takes := slices.Concat([]string{f.Kind.Field()}, followUpFields[f.Kind])
	if !slices.Contains(takes, member.Name) {
		return member.Errorf("unknown field; a %s takes %s", f.Kind, strings.Join(takes, ", "))
	}
	switch member.Name {
	case f.Kind.Field():
		f.ChargeKey, err = member.dedupeKey()
	case "payment_method":
		f.Method, err = orZero(member.id("pm_123"))
	case "mandate":
		f.Mandate, err = orZero(member.id("mandate_123"))
	case "amount":
		f.Amount, err = orZero(member.amount(1))
	case "reason":
		f.Reason, err = member.refundReason()
	case "reverse_transfer":
		f.ReverseTransfer, err = member.boolean()
	case "refund_application_fee":
		f.RefundFee, err = member.boolean()
	}
	return err
}

func orZero[T any](value *T, err error) (zero T, _ error) {
	if value == nil {
		return zero, err
	}
	return *value, err
}

func (f field) dedupeKey() (string, error) {
	const longest = 255
	// Only spaces are trimmed, as the database does. A key may end in any other blank.
	key := strings.Trim(f.Text(), " ")
	if kind := f.Kind(); (kind != strictjson.String && kind != strictjson.Number) ||
		key == "" || utf8.RuneCountInString(key) > longest || strings.ContainsFunc(key, unicode.IsControl) {
		return "", f.Errorf("must be the dedupe_key of a charge")
	}
	return key, nil
}

func (f field) refundReason() (string, error) {
	reasons := []string{"duplicate", "requested_by_customer", "fraudulent"}
	reason := strings.ToLower(strings.TrimSpace(f.Text()))
	if f.Kind() != strictjson.String || (reason != "" && !slices.Contains(reasons, reason)) {
		return "", f.Errorf("must be one of %s", strings.Join(reasons, ", "))
	}
	return reason, nil
}

func (f field) boolean() (*bool, error) {
	switch strings.ToLower(strings.TrimSpace(f.Text())) {
	case "true":
		return new(true), nil
	case "false":
		return new(false), nil
	}
	return nil, f.Errorf("must be true or false")
}

// refuseNullCharge names the fault of a follow-up whose key is null, which otherwise reads as a charge with no fields.
func refuseNullCharge(m strictjson.Member) error {
	if kindNamedBy(m.Name) != "" {
		return m.Errorf("is null; give the dedupe_key of a charge")
	}
	return nil
}
