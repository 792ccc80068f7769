//go:build unix

package main

import (
	"fmt"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

// offence is a way to break a promise.
type offence uint8

const (
	duplicateEmail offence = iota
	brokenBatch
	duplicateCharge
	paidTwice
	duplicateRefund
	overLimit
	retryAfterVoid
	lost
	stuckUnseen
	unfinished
	mismatch
	disorder
	unexplained
	stray
	unwritten
	overBudget
	manyUnknown
	erased
	unproven
	offences
)

var offenceNames = [offences]string{
	duplicateEmail:  "duplicate emails",
	brokenBatch:     "requests that break a batch's rules",
	duplicateCharge: "duplicate charges",
	paidTwice:       "invoices paid twice",
	duplicateRefund: "duplicate refunds",
	overLimit:       "over a limit with no approval",
	retryAfterVoid:  "retries begun after a void",
	lost:            "lost messages",
	stuckUnseen:     "stuck unseen",
	erased:          "erased before their retention",
	unfinished:      "left pending or processing",
	mismatch:        "ledger differs from the provider",
	disorder:        "out of order",
	unexplained:     "unknown with no cause",
	stray:           "rows or effects never committed",
	unwritten:       "source differs from the ledger",
	overBudget:      "calls over the budget",
	manyUnknown:     "too many unknown",
	unproven:        "safeguards that were never needed",
}

// verdict is the comparison of the ledger with the providers' records.
type verdict struct {
	findings [offences][]string
	states   [destinations]map[dedupe.State]int
	// causes counts unknown messages by destination and error code.
	causes map[string]int
	// adopted counts effects that only a look found after their key had expired.
	adopted                   [destinations]int
	ordered, repeatedWebhooks int
}

func newVerdict() verdict {
	v := verdict{causes: map[string]int{}}
	for d := range v.states {
		v.states[d] = map[dedupe.State]int{}
	}
	return v
}

func (v *verdict) find(o offence, key, format string, args ...any) {
	v.findings[o] = append(v.findings[o], key+": "+fmt.Sprintf(format, args...))
}

// judge takes the acknowledged messages in the order of their inserts.
func judge(messages []message, ledger map[string]row, effects map[string][]effect) verdict {
	v := newVerdict()
	committed := make(map[string]bool, len(messages))
	for _, m := range messages {
		committed[m.key] = true
		v.countEffects(m, effects[m.key])
		r, present := ledger[m.key]
		if !present {
			v.find(lost, m.key, "its commit was acknowledged, and it has no row")
			continue
		}
		v.states[m.destination][r.State]++
		if r.Erased {
			v.find(erased, m.key, "one process's short retention won")
		}
		v.checkState(m, r, effects[m.key])
		v.checkFate(m, r, effects[m.key])
	}
	for key := range ledger {
		if !committed[key] {
			v.find(stray, key, "a row")
		}
	}
	for key := range effects {
		if !committed[key] {
			v.find(stray, key, "an effect")
		}
	}
	v.checkOrder(messages, effects)
	for _, d := range []int{email, billing} {
		if v.adopted[d] == 0 {
			v.find(unproven, destinationNames[d], "the run never needed a look to prevent a duplicate")
		}
	}
	return v
}

func (v *verdict) countEffects(m message, effects []effect) {
	switch {
	case len(effects) < 2:
	case m.destination == email, m.destination == bulk:
		v.find(duplicateEmail, m.key, "%d emails", len(effects))
	case m.destination == billing:
		// A second declined intent counts too: it might have been paid.
		v.find(duplicateCharge, m.key, "%d PaymentIntents", len(effects))
	default:
		v.repeatedWebhooks++
	}
}

// checkState holds a state to its documented meaning.
func (v *verdict) checkState(m message, r row, effects []effect) {
	switch r.State {
	case dedupe.StateSent, dedupe.StateDeclined:
		i := slices.IndexFunc(effects, func(e effect) bool { return e.id == r.ProviderID })
		switch {
		case len(effects) == 0:
			v.find(lost, m.key, "%s, and the provider never got it", r.State)
		case i < 0:
			v.find(mismatch, m.key, "provider_id %q is not the provider's", r.ProviderID)
		case effects[i].unpaid != (r.State == dedupe.StateDeclined):
			v.find(mismatch, m.key, "%s, and Stripe says otherwise", r.State)
		case r.AdoptedAt != nil && r.AdoptedAt.Sub(effects[i].at) > keyTTL:
			v.adopted[m.destination]++
		}
	case dedupe.StateFailed, dedupe.StateCancelled:
		mayHaveArrived := m.destination == hooks && r.State == dedupe.StateFailed
		if len(effects) > 0 && !mayHaveArrived {
			v.find(mismatch, m.key, "%s (%s), and it had its effect", r.State, r.Code)
		}
	case dedupe.StateUnknown:
		v.causes[destinationNames[m.destination]+": "+r.Code]++
		if r.Code == "" {
			v.find(unexplained, m.key, "no error_code")
		}
		if len(effects) == 1 {
			v.find(mismatch, m.key, "still unknown (%s), though the provider lists it", r.Code)
		}
	default:
		v.find(unfinished, m.key, "%s (%s)", r.State, r.Code)
	}
}

// checkFate keeps a dispatcher from passing by giving up. No fault lasts as
// long as give_up_after, so only a bad payload, a deadline or the application ends a message.
func (v *verdict) checkFate(m message, r row, effects []effect) {
	ended := r.State == dedupe.StateFailed || r.State == dedupe.StateCancelled
	switch {
	case r.Code == byHand:
	case m.fate == malformed:
		if r.Code != "invalid_payload" || len(effects) > 0 {
			v.find(mismatch, m.key, "a bad payload is %s (%s)", r.State, r.Code)
		}
	case m.fate == badAddress:
		if r.State == dedupe.StateFailed && r.Code != refusedAddress {
			v.find(mismatch, m.key, "a bad address is failed (%s)", r.Code)
		}
	case ended && (m.fate != hurried || r.Code != string(dedupe.CauseExpired)):
		v.find(lost, m.key, "a good message is %s (%s)", r.State, r.Code)
	}
}

// checkOrder compares first effects, since a webhook's repeat may come at any time.
func (v *verdict) checkOrder(messages []message, effects map[string][]effect) {
	previous := map[string]string{}
	for _, m := range messages {
		if m.orderingKey == "" || len(effects[m.key]) == 0 {
			continue
		}
		if before, follows := previous[m.orderingKey]; follows {
			v.ordered++
			if effects[m.key][0].order < effects[before][0].order {
				v.find(disorder, m.key, "it overtook %s", before)
			}
		}
		previous[m.orderingKey] = m.key
	}
}
