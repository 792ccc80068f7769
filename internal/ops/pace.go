package ops

import (
	"math"
	"slices"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// pace is the last minute's buckets in which one destination settled messages, the newest first.
type pace []outbox.Bucket

func paces(all []outbox.Bucket) map[string]pace {
	byDestination := map[string]pace{}
	for _, b := range all {
		byDestination[b.Destination] = append(byDestination[b.Destination], b)
	}
	return byDestination
}

// average is in messages a second, since its first activity.
func (p pace) average() float64 {
	var settled, age float64
	for _, b := range p {
		settled, age = settled+float64(b.Settled), b.Age
	}
	return settled / max(age, 1)
}

// steady is the rate while it was busy, or 0 if it has not been busy for a whole bucket.
// Time in which it was idle says nothing of how fast it drains. So a bucket counts only if
// the backlog, which has waited so many seconds, was there when the bucket began, and
// messages were settled in every bucket from the one before it until now.
func (p pace) steady(waited float64) float64 {
	length := outbox.ActivityBucket.Seconds()
	whole := slices.DeleteFunc(slices.Clone(p), func(b outbox.Bucket) bool { return b.Age < length })
	var settled, seconds float64
	for i := 0; i+1 < len(whole) && whole[i].Age <= waited && math.Floor(whole[i+1].Age/length) == float64(i+2); i++ {
		settled, seconds = settled+float64(whole[i].Settled), seconds+length
	}
	return settled / max(seconds, 1)
}
