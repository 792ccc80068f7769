package kit

import (
	"encoding/json"
	"net/mail"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// The types of this file are what users' tests read. Each key is a dedupe key as it was inserted.

type email struct {
	ID          string                  `json:"id"`
	Key         string                  `json:"key"`
	At          time.Time               `json:"at"`
	From        string                  `json:"from"`
	To          []string                `json:"to"`
	Cc          []string                `json:"cc"`
	Bcc         []string                `json:"bcc"`
	ReplyTo     []string                `json:"reply_to"`
	Subject     string                  `json:"subject"`
	Text        string                  `json:"text"`
	HTML        string                  `json:"html"`
	Template    *fakeresend.Template    `json:"template"`
	Headers     map[string]string       `json:"headers"`
	Tags        []fakeresend.Tag        `json:"tags"`
	Attachments []fakeresend.Attachment `json:"attachments"`
	LastEvent   string                  `json:"last_event"`
}

var emailFilters = filters[email]{
	"key": func(e email, key string) bool { return isKey(e.Key, key) },
	"to": func(e email, address string) bool {
		// A + that was not encoded arrives as a space, which no address has.
		address = strings.ReplaceAll(strings.TrimSpace(address), " ", "+")
		return slices.ContainsFunc(slices.Concat(e.To, e.Cc, e.Bcc), func(recipient string) bool {
			parsed, err := mail.ParseAddress(recipient)
			return err == nil && strings.EqualFold(parsed.Address, address)
		})
	},
}

func (f *Fakes) emails() (all []email) {
	for _, e := range f.Resend.Emails() {
		all = append(all, email{
			ID: e.ID, Key: dedupeKey(e.Key), At: e.CreatedAt.UTC(), From: e.From, To: e.To, Cc: orEmpty(e.Cc), Bcc: orEmpty(e.Bcc),
			ReplyTo: orEmpty(e.ReplyTo), Subject: e.Subject, Text: e.Text, HTML: e.HTML, Template: e.Template, Headers: orNone(e.Headers),
			Tags: orEmpty(e.Tags), Attachments: orEmpty(e.Attachments), LastEvent: e.LastEvent,
		})
	}
	return all
}

type payment struct {
	ID       string            `json:"id"`
	Key      string            `json:"key"`
	At       time.Time         `json:"at"`
	Account  string            `json:"account"`
	Customer string            `json:"customer"`
	Amount   int64             `json:"amount"`
	Currency string            `json:"currency"`
	Metadata map[string]string `json:"metadata"`
	Status   string            `json:"status"`
	Attempts []attempt         `json:"attempts"`
	Refunded int64             `json:"refunded"`
	Disputed bool              `json:"disputed"`
}

type attempt struct {
	By            fakestripe.Source `json:"by"`
	Key           string            `json:"key"`
	At            time.Time         `json:"at"`
	PaymentMethod string            `json:"payment_method"`
	Status        string            `json:"status"`
	DeclineCode   string            `json:"decline_code"`
}

var paymentFilters = filters[payment]{
	"key":      func(p payment, key string) bool { return isKey(p.Key, key) },
	"customer": func(p payment, customer string) bool { return p.Customer == customer },
	"status":   func(p payment, status string) bool { return strings.EqualFold(p.Status, status) },
}

func (f *Fakes) payments() (all []payment) {
	for _, intent := range f.Stripe.AllIntents() {
		all = append(all, f.payment(intent))
	}
	return all
}

func (f *Fakes) payment(intent fakestripe.Intent) payment {
	p := payment{
		ID: intent.ID, Key: dedupeKey(intent.BillingKey), At: intent.Created.UTC(), Account: intent.Account, Customer: intent.Customer,
		Amount: intent.Amount, Currency: intent.Currency, Metadata: orNone(intent.Metadata), Status: intent.Status,
		Attempts: []attempt{}, Refunded: f.Stripe.Refunded(intent.ID), Disputed: f.Stripe.Disputed(intent.ID),
	}
	for _, a := range f.Stripe.Attempts(intent.ID) {
		p.Attempts = append(p.Attempts, attempt{a.By, dedupeKey(a.Key), a.At.UTC(), a.Method, a.Status, a.DeclineCode})
	}
	return p
}

type refund struct {
	ID         string    `json:"id"`
	Key        string    `json:"key"`
	At         time.Time `json:"at"`
	PaymentID  string    `json:"payment_id"`
	PaymentKey string    `json:"payment_key"`
	Amount     int64     `json:"amount"`
	Currency   string    `json:"currency"`
	Reason     string    `json:"reason"`
	Status     string    `json:"status"`
}

var refundFilters = filters[refund]{
	"key":         func(r refund, key string) bool { return isKey(r.Key, key) },
	"payment_key": func(r refund, key string) bool { return isKey(r.PaymentKey, key) },
}

func (f *Fakes) refunds() (all []refund) {
	for _, r := range f.Stripe.AllRefunds() {
		intent, _ := f.Stripe.Intent(r.IntentID)
		all = append(all, refund{
			ID: r.ID, Key: dedupeKey(r.BillingKey), At: r.Created.UTC(), PaymentID: intent.ID, PaymentKey: dedupeKey(intent.BillingKey),
			Amount: r.Amount, Currency: intent.Currency, Reason: r.Reason, Status: r.Status,
		})
	}
	return all
}

type webhook struct {
	Key     string            `json:"key"`
	Path    string            `json:"path"`
	Attempt int               `json:"attempt"`
	Headers map[string]string `json:"headers"`
	Body    json.RawMessage   `json:"body"`
}

var webhookFilters = filters[webhook]{
	"key":  func(w webhook, key string) bool { return isKey(w.Key, key) },
	"path": func(w webhook, path string) bool { return w.Path == path },
}

func (f *Fakes) webhooks() (all []webhook) {
	for _, c := range f.Receiver.Deliveries() {
		w := webhook{Key: dedupeKey(c.ID), Path: "/" + Receiver + c.Path, Attempt: c.Attempt, Headers: map[string]string{}, Body: c.Body}
		if !json.Valid(c.Body) {
			w.Body, _ = json.Marshal(string(c.Body)) // A string always encodes.
		}
		for name, values := range c.Header {
			w.Headers[strings.ToLower(name)] = strings.Join(values, ", ")
		}
		all = append(all, w)
	}
	return all
}

// orEmpty and orNone spare a test the check for null.
func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

func orNone(pairs map[string]string) map[string]string {
	if pairs == nil {
		return map[string]string{}
	}
	return pairs
}
