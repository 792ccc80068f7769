package ops

import (
	"context"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Filter picks messages. Its zero value picks all.
type Filter struct {
	outbox.Filter
	// Age, unless 0, replaces Since. It is counted back from the database's
	// clock, which wrote created_at.
	Age time.Duration
}

// Page is part of a list of messages.
type Page struct {
	Messages []outbox.Summary `json:"messages"`
	// Next is the key that the next page starts after, or nil on the last page.
	Next *string `json:"next"`
}

// List returns up to limit messages, in the order of outbox.Store.List.
func (o *Operator) List(ctx context.Context, f Filter, after string, limit int) (Page, error) {
	filter, err := o.fixInTime(ctx, f)
	if err != nil {
		return Page{}, err
	}
	messages, err := o.Store.List(ctx, filter, after, limit+1)
	if len(messages) > limit {
		return Page{messages[:limit], &messages[limit-1].Key}, err
	}
	return Page{Messages: messages}, err
}

// fixInTime turns an age into a time.
func (o *Operator) fixInTime(ctx context.Context, f Filter) (_ outbox.Filter, err error) {
	if f.Age > 0 {
		f.Since, err = o.Store.Ago(ctx, f.Age)
	}
	return f.Filter, err
}
