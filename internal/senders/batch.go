package senders

import (
	"context"
	"fmt"
	"strconv"
)

// Batcher is a Provider that can send many messages in one request, under one key.
// Its type has the traits RetriedInDoubt, WindowFromDoubt and FinalAtOnce.
type Batcher interface {
	// SendBatch sends frozen requests, each of which was Prepared.Batchable. The same ones in the
	// same order must always make the same bytes. It ignores the Body of req, whose Key is the batch's.
	//
	// The result is the whole batch's. If it is Sent, there is one id for each member, in order.
	// Rejected means that some member is at fault, and Blocked that each would be blocked alone.
	// It names no member's data, since it is stored with them all.
	SendBatch(ctx context.Context, req Request, members [][]byte) (_ Result, ids []string)
}

// BatchField is batch, for a provider that takes up to so many messages in one request.
func BatchField(s *Settings, most int) Field {
	return Field{Key: "batch", Accept: func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > most {
			return fmt.Errorf("write the most messages in one request, as a whole number from 2 to %d, or 1 for no batches", most)
		}
		s.Batch = n
		return nil
	}}
}
