package email

import (
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var advice = senders.Advice{Unknown: afterUnknown, Refused: afterRefusal}

func afterUnknown(key, errorCode string) string {
	byHand := "in Resend for an email with the tag value " + dedupe.Hash(key) + ". If it is there, resolve it as sent. " + senders.IfNotThere
	switch errorCode {
	case string(dedupe.KeyReused):
		return "Resend has seen this key with another email. Find that one in Resend's logs. " +
			"If it did this one's work, resolve it as sent. If not, resolve it as failed, and send it under a new key."
	case string(dedupe.BatchError), string(dedupe.BatchOverQuota):
		return "Resend may have queued only a part of its batch, so the other members do not show what became of this one. Look " + byHand
	case string(dedupe.BatchForgotten):
		return "The restored database cannot know whether it went in a batch, so a retry would not be stopped by its key. Look " + byHand
	case "lookup_not_allowed":
		return "The API key may not read emails. Give it full access, and run \"dispatcher reconcile\". Or look " + byHand
	}
	return "Look " + byHand
}

func afterRefusal(errorCode string) string {
	switch errorCode {
	case "invalid_email", "email_too_large", "security_error", codeInvalidKey:
		return "Resend refused this email, and a retry would send the same one. Enqueue a corrected email under a new key."
	}
	return ""
}
