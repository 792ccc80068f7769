package stripe

import (
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

var advice = senders.Advice{
	Unknown:    afterUnknown,
	Processing: "Wait. Stripe has the charge and will answer later. Do not charge again.",
}

func afterUnknown(key, errorCode string) string {
	where := "Look in Stripe for a payment whose metadata has the billing_key " + dedupe.WireKey(key) + ". "
	const paid = "If it is there and paid, resolve it as sent. "
	switch errorCode {
	case string(dedupe.ProviderError), string(dedupe.StoredError):
		return where + paid + "If it is not, Stripe may still complete it: wait, or ask Stripe's support before you resolve it as failed and retry."
	case codeMultipleMatches:
		return where + "There are several: refund all but one that is paid, and resolve it as sent. If none is paid, resolve it as failed."
	case codeAmountMismatch:
		return where + "Its amount or currency differs: if it is paid, put the difference right and resolve it as sent."
	}
	return where + paid + senders.IfNotThere
}
