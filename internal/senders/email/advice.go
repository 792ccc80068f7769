package email

import (
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var advice = senders.Advice{Unknown: afterUnknown}

func afterUnknown(key, _ string) string {
	return "Look in Resend for an email with the tag value " + dedupe.Hash(key) + ". If it is there, resolve it as sent. " + senders.IfNotThere
}
