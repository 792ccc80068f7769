package senders

import (
	"sync/atomic"
	"time"
)

const noticeEvery = 10 * time.Minute

// Notices spaces out a sender's use of Result.Notice, since what is wrong with one
// message is usually wrong with thousands. The zero value is ready to use.
type Notices struct{ quietUntil atomic.Int64 }

// Give returns notice if found reports true, at most once in ten minutes. In
// between it does not call found, so a flood of such messages costs nothing.
func (n *Notices) Give(now time.Time, notice string, found func() bool) string {
	until := n.quietUntil.Load()
	if now.Unix() >= until && found() && n.quietUntil.CompareAndSwap(until, now.Add(noticeEvery).Unix()) {
		return notice
	}
	return ""
}
