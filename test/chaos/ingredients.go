//go:build unix

package main

import "sync/atomic"

// ingredient is something that must happen in a run, or else the run proves too little.
type ingredient uint8

const (
	declines ingredient = iota
	askedRetries
	scheduledRetries
	paidByRetry
	adoptedRetries
	cancelledIntents
	stoppedByVoid
	paidByHand
	paidDuringRequest
	noticedByWatch
	partialRefunds
	adoptedRefunds
	harmedConfirms
	harmedCancels
	harmedRefunds
	replaces
	refusedReplaces
	overMaxAmount
	overMaxTotal
	overRepeatWindow
	approvedRequests
	lateEvents
	doubledEvents
	reorderedEvents
	toldByEvent
	doubtedByRestore
	lostByRestore
	forgottenEffects
	begunByReleased
	failedByReleased

	// From here on they are the bulk emails'.
	acceptedBatches
	fullBatches
	resentBatches
	lostBatchReplies
	shortBatchReplies
	resumedBatches
	replayedBatches
	lockedBatches
	throttledBatches
	overQuotaBatches
	killedBatches
	forgottenBatches
	loneFailures
	urgentEmails
	adoptedBulk
	ingredients
)

var ingredientNames = [ingredients]string{
	declines:          "invoices declined at first",
	askedRetries:      "confirms for retry_of",
	scheduledRetries:  "confirms for retry_declined",
	paidByRetry:       "invoices paid by a retry",
	adoptedRetries:    "retries adopted after key expiry",
	cancelledIntents:  "intents cancelled by a void",
	stoppedByVoid:     "retries stopped by a void",
	paidByHand:        "invoices paid by hand",
	paidDuringRequest: "paid by hand during a confirm or a cancel",
	noticedByWatch:    "paid by hand, and noticed by watch_declined alone",
	partialRefunds:    "partial refunds",
	adoptedRefunds:    "refunds adopted after key expiry",
	harmedConfirms:    "faulty confirms",
	harmedCancels:     "faulty cancels",
	harmedRefunds:     "faulty refunds",
	replaces:          "charges replaced",
	refusedReplaces:   "replaces that came too late",
	overMaxAmount:     "waits for max_amount",
	overMaxTotal:      "waits for max_total",
	overRepeatWindow:  "waits for repeat_window",
	approvedRequests:  "tries that were approved first",
	lateEvents:        "events later than a key's life",
	doubledEvents:     "events delivered again",
	reorderedEvents:   "events that a later one overtook",
	toldByEvent:       "disputes and outside refunds",
	doubtedByRestore:  "messages put in doubt after a restore",
	lostByRestore:     "rows lost in a restore, and inserted again",
	forgottenEffects:  "tries and refunds that a restore forgot",
	begunByReleased:   "charges begun by the released daemon",
	failedByReleased:  "follow-ups that it failed, and that were retried",

	acceptedBatches:   "batches that had an effect",
	fullBatches:       "batches of the largest size",
	resentBatches:     "batches sent again after their effect",
	lostBatchReplies:  "replies lost",
	shortBatchReplies: "replies with too few ids",
	resumedBatches:    "5xx after a part, and a resend queues the rest",
	replayedBatches:   "5xx after a part, and a resend repeats it",
	lockedBatches:     "5xx after a part, and the key stays in use",
	throttledBatches:  "429 for the rate",
	overQuotaBatches:  "429 for the quota",
	killedBatches:     "senders killed with a batch in flight",
	forgottenBatches:  "batches that a restore forgot",
	loneFailures:      "bad addresses that failed while their batch's others went",
	urgentEmails:      "urgent emails sent alone",
	adoptedBulk:       "bulk emails adopted after key expiry",
}

// tally counts the ingredients that happened.
type tally [ingredients]atomic.Int64

func (t *tally) add(i ingredient, n int) { t[i].Add(int64(n)) }

func (t *tally) addIf(i ingredient, happened bool) {
	if happened {
		t.add(i, 1)
	}
}

// demand finds the ingredients that never happened.
func (t *tally) demand(v *verdict) {
	for i := range ingredients {
		if t[i].Load() == 0 {
			v.find(unproven, ingredientNames[i], "the run had none")
		}
	}
}
