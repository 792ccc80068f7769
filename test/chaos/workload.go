//go:build unix

package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

const (
	producers = 4
	batchSize = 20
)

// fate is what a message is meant to come to.
type fate uint8

const (
	delivered fate = iota
	declined
	paidLater
	declinedLater
	malformed
	// hurried has a send_before one second after its insert, so it may expire.
	hurried
	// refused and conflicting are rows of a source that must never become messages.
	refused
	conflicting
	// badAddress is a bulk email whose address is well formed, and which Resend refuses.
	badAddress
)

type message struct {
	key, payload, orderingKey string
	destination, priority     int
	fate                      fate
}

// workload lists the messages. Those that share an ordering key belong to one
// producer, which inserts them in this order.
func workload(seed uint64, count int) []message {
	random := rand.New(rand.NewPCG(seed, 1))
	messages := make([]message, count)
	for i := range messages {
		m := message{destination: random.IntN(invoices), priority: 1 + random.IntN(3)}
		m.key = fmt.Sprintf("%s/%d", destinationNames[m.destination], i)
		m.fate = drawFate(random, m.destination)
		m.payload = m.render(i, count)
		if batch := i / batchSize; random.IntN(8) == 0 {
			m.orderingKey = fmt.Sprintf("%s-%d-%d", destinationNames[m.destination], batch%producers, batch/producers/5)
		}
		messages[i] = m
	}
	return messages
}

func drawFate(random *rand.Rand, destination int) fate {
	switch n := random.IntN(100); {
	case n < 2:
		return hurried
	case n < 4 && destination != hooks:
		return malformed
	case destination != billing:
		return delivered
	case n < 10:
		return declined
	case n < 13:
		return paidLater
	case n < 14:
		return declinedLater
	}
	return delivered
}

func (m message) render(i, count int) string {
	switch m.destination {
	case email:
		to := fmt.Sprintf("user%d@acme.test", i%500)
		if m.fate == malformed {
			to = "not an address"
		}
		// The subject identifies the email whatever idempotency key it came with.
		return fmt.Sprintf(`{"to": %q, "subject": %q, "text": "Hello"}`, to, m.key)
	case billing:
		amount, method := fmt.Sprint(100+i%9000), fakestripe.MethodVisa
		switch m.fate {
		case malformed:
			amount = "19.99"
		case declined:
			method = fakestripe.MethodDeclined
		case paidLater, declinedLater:
			method = fakestripe.MethodProcessing
		default:
		}
		// A customer has about ten charges, so a list can take several pages.
		return fmt.Sprintf(`{"amount": %s, "currency": "usd", "customer": "cus_%d", "payment_method": %q}`,
			amount, i%(count/30), method)
	}
	return fmt.Sprintf(`{"type": "chaos", "n": %d}`, i)
}
