package email

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	batchPath = "emails/batch"
	maxBatch  = 100
)

var _ senders.Batcher = (*Sender)(nil)

// SendBatch posts frozen requests as one list. Resend validates it strictly: it takes every email or none.
func (s *Sender) SendBatch(ctx context.Context, req senders.Request, members [][]byte) (senders.Result, []string) {
	if req.Key == "" {
		return senders.Result{Outcome: dedupe.Rejected, Code: codeInvalidKey, Detail: "the batch's key is empty"}, nil
	}
	var ids []string
	req.Body = joinBatch(members)
	result := s.call(ctx, req.Credential.Or(s.Credential).Key.Reveal(), http.MethodPost, batchPath, req, func(body []byte) (string, bool) {
		ids = readIDs(body, len(members))
		return "", ids != nil
	})
	if result.Outcome == dedupe.Sent {
		return result, ids
	}
	// Unless they are about the account, Resend's words may quote a member, and would outlast its erasure in the others' rows.
	aboutAccount := result.Outcome == dedupe.Throttled || (result.Outcome == dedupe.Held && result.Code != codeAccessDenied)
	if result.Status >= http.StatusBadRequest && !aboutAccount {
		result.Detail = fmt.Sprintf("Resend answered %d to the whole batch", result.Status)
	}
	switch {
	case result.Outcome == dedupe.Blocked && !blocksAll(result.Code, members):
		result.Outcome = dedupe.Rejected
	case result.Outcome == dedupe.Held && result.Status == http.StatusTooManyRequests:
		// Resend does not say whether it queues the part of a batch that fits in the quota.
		result.Caution = dedupe.BatchOverQuota
	case result.Outcome == dedupe.Doubt && result.Status != 0 && result.Status != http.StatusConflict:
		// Resend does not say what it has queued by then, nor whether it keeps the key.
		result.Caution = dedupe.BatchError
	}
	return result, nil
}

// blocksAll reports whether the members share the domain or the template that a refusal is about.
func blocksAll(code string, members [][]byte) bool {
	causes := map[string]bool{}
	for _, member := range members {
		var email struct {
			From     string `json:"from"`
			Template struct {
				ID string `json:"id"`
			} `json:"template"`
		}
		if json.Unmarshal(member, &email) != nil {
			return false
		}
		switch {
		case code == codeNoTemplate:
			causes[email.Template.ID] = true
		case code != codeNotVerified:
			return false
		case email.From == "": // Its template has the sender.
			causes["template "+email.Template.ID] = true
		default:
			domain := email.From[strings.LastIndex(email.From, "@")+1:]
			causes[strings.ToLower(strings.TrimRight(domain, "> "))] = true
		}
	}
	return len(causes) == 1
}

// joinBatch builds a batch's body. A retry after an upgrade must send the same bytes, so this must never change.
func joinBatch(members [][]byte) []byte {
	size := len("[]") + len(members)
	for _, m := range members {
		size += len(m)
	}
	body := append(make([]byte, 0, size), '[')
	for i, m := range members {
		if i > 0 {
			body = append(body, ',')
		}
		body = append(body, m...)
	}
	return append(body, ']')
}

// readIDs returns nil unless a reply has a different id for each member. Only its place ties an id to an email.
func readIDs(body []byte, members int) []string {
	var reply struct {
		Data []struct {
			ID string `json:"id"`
		} `json:"data"`
		Errors []struct{} `json:"errors"`
	}
	if json.Unmarshal(body, &reply) != nil || len(reply.Data) != members || len(reply.Errors) > 0 {
		return nil
	}
	ids := make([]string, 0, members)
	for _, accepted := range reply.Data {
		if !validID(accepted.ID) || slices.Contains(ids, accepted.ID) {
			return nil
		}
		ids = append(ids, accepted.ID)
	}
	return ids
}
