package fakestripe

import (
	"net/http"
	"time"
)

// The statuses of a dispute.
const (
	DisputeOpen = "needs_response"
	DisputeWon  = "won"
	DisputeLost = "lost"
)

// Dispute is a customer's claim against the whole of a payment.
type Dispute struct {
	ID, Reason string
	Status     string
	Created    time.Time
}

// disputeJSON names its intent, but as at Stripe it has none of the intent's metadata.
type disputeJSON struct {
	ID            string   `json:"id"`
	Object        string   `json:"object"`
	Amount        int64    `json:"amount"`
	Currency      string   `json:"currency"`
	Charge        string   `json:"charge"`
	PaymentIntent string   `json:"payment_intent"`
	Created       int64    `json:"created"`
	Livemode      bool     `json:"livemode"`
	Metadata      struct{} `json:"metadata"`
	Reason        string   `json:"reason"`
	Status        string   `json:"status"`
}

func (r *record) disputeJSON() disputeJSON {
	return disputeJSON{
		ID: r.dispute.ID, Object: "dispute", Amount: r.Amount, Currency: r.Currency, Charge: r.latest().ChargeID, PaymentIntent: r.ID,
		Created: r.dispute.Created.Unix(), Livemode: r.Live, Reason: r.dispute.Reason, Status: r.dispute.Status,
	}
}

func (s *Server) dispute(r *record, reason string) {
	r.dispute = &Dispute{ID: s.newID("du", len(s.disputes)), Reason: reason, Status: DisputeOpen, Created: s.opts.Now()}
	s.disputes[r.dispute.ID] = r
	announce(s, r, "charge.dispute.created", r.disputeJSON())
}

func (s *Server) retrieveDispute(c call) reply {
	r := s.disputes[c.ID]
	if r == nil || r.scope() != c.scope {
		return noSuch(http.StatusNotFound, "dispute", "id", c.ID, c, r != nil && r.Account == c.Account)
	}
	return encode(http.StatusOK, r.disputeJSON())
}
