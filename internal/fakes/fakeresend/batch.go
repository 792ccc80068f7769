package fakeresend

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"
)

const (
	batchPath    = "/emails/batch"
	largestBatch = 100
)

// Resend says what becomes of a batch that is sent again under its key, after only a part
// of it was queued. Resend does not document this, so each reading is here.
type Resend uint8

const (
	// QueuesRest queues the other emails, and answers with every id.
	QueuesRest Resend = iota
	// ReplaysError repeats the error until the key expires. The other emails never go.
	ReplaysError
	// StaysLocked answers that the first request is still running, until the key expires. The other emails never go.
	StaysLocked
	// QueuesAll has forgotten the key, so the first part goes twice.
	QueuesAll
)

// BatchRequest is a request to /emails/batch that reached the server, whatever came of it.
type BatchRequest struct {
	Request
	Key string
	// Subjects has one for each item, in order.
	Subjects []string
}

func newBatchRequest(in incoming, now time.Time) BatchRequest {
	request := BatchRequest{Request: Request{At: now, BodyHash: in.hash}, Key: in.key}
	for _, item := range in.items {
		var m struct{ Subject string }
		_ = json.Unmarshal(item, &m) // An item that cannot be read has no subject.
		request.Subjects = append(request.Subjects, m.Subject)
	}
	return request
}

// Batches is a snapshot of the requests to /emails/batch, oldest first.
func (s *Server) Batches() []BatchRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.batches)
}

// parseBatch returns every message, or nil and a refusal that does not say which item is bad.
func parseBatch(in incoming) ([]*message, reply) {
	switch {
	case in.validation != "" && in.validation != "strict":
		return nil, failure(http.StatusBadRequest, "validation_error", "This fake has only the strict mode.")
	case len(in.items) == 0 || len(in.items) > largestBatch:
		return nil, failure(http.StatusUnprocessableEntity, "validation_error", "A batch is a list of 1 to 100 emails.")
	}
	messages := make([]*message, len(in.items))
	for i, item := range in.items {
		m, refusal := parseMessage(item)
		if m == nil {
			return nil, refusal
		}
		if len(m.Attachments) > 0 {
			return nil, failure(http.StatusUnprocessableEntity, "invalid_attachment", "A batch cannot have attachments.")
		}
		messages[i] = m
	}
	return messages, reply{}
}

// sendBatch does the work of a request that holds its key.
func (s *Server) sendBatch(in incoming, fault Fault, header http.Header, id slotID, mine *slot) reply {
	messages, out := parseBatch(in)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case fault.Kind == Fail500:
		out = serverError()
	case messages != nil:
		rest := messages[len(mine.queued):]
		if fault.Kind == AcceptPart {
			rest = rest[:(len(rest)+1)/2]
		}
		out = s.acceptBatch(in.key, rest, header, mine)
	}
	switch {
	case out.status == http.StatusOK && fault.Kind == AcceptPart:
		return s.interrupt(id, mine, fault)
	case out.status != http.StatusOK && len(mine.queued) > 0:
		mine.interrupted = true
		return out
	case out.status == http.StatusOK && fault.Kind == AcceptWithFewIDs:
		s.remember(id, mine, fault, out)
		return batchReply(mine.queued[1:])
	}
	return s.remember(id, mine, fault, out)
}

// acceptBatch queues all of the messages, or none. The caller holds the lock.
func (s *Server) acceptBatch(key string, messages []*message, header http.Header, mine *slot) reply {
	now, recipients := s.opts.Now(), 0
	for _, m := range messages {
		if refusal, refused := s.checkSender(m); refused {
			return refusal
		}
		recipients += len(m.recipients())
	}
	if refusal, refused := s.spendQuota(recipients, now, header); refused {
		return refusal
	}
	for _, m := range messages {
		mine.queued = append(mine.queued, accepted{s.queue(key, true, m, now)})
	}
	return batchReply(mine.queued)
}

// interrupt leaves the key of a partly queued batch as the fault says. The caller holds the lock.
func (s *Server) interrupt(id slotID, mine *slot, fault Fault) reply {
	out := serverError()
	if fault.Status != 0 {
		out = failure(fault.Status, fault.Name, fault.Message)
	}
	switch fault.Resend {
	case QueuesRest:
		mine.interrupted = true
	case ReplaysError:
		mine.reply = &out
	case StaysLocked:
	case QueuesAll:
		if s.slots[id] == mine {
			delete(s.slots, id)
		}
	}
	return out
}

func batchReply(ids []accepted) reply {
	return jsonReply(http.StatusOK, struct {
		Data []accepted `json:"data"`
	}{ids})
}
