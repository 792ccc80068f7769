package fakestripe

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// ListBehavior is what listing by a customer that the key cannot use gives.
type ListBehavior uint8

const (
	// ListEmpty is a 200 with no items: the answer most likely to cause a second charge.
	ListEmpty ListBehavior = iota
	// ListHistory lists the customer's intents as usual.
	ListHistory
	// ListError is a 400 resource_missing.
	ListError
)

// index holds intents oldest first. It sorts on demand, so that seeding in any order stays fast.
type index struct {
	records  []*record
	unsorted bool
}

func byAge(a, b *record) int {
	return cmp.Or(cmp.Compare(a.Created.Unix(), b.Created.Unix()), cmp.Compare(a.seq, b.seq))
}

func (x *index) add(r *record) {
	if n := len(x.records); n > 0 && byAge(x.records[n-1], r) > 0 {
		x.unsorted = true
	}
	x.records = append(x.records, r)
}

func (x *index) sorted() []*record {
	if x == nil {
		return nil
	}
	if x.unsorted {
		slices.SortFunc(x.records, byAge)
		x.unsorted = false
	}
	return x.records
}

func (s *Server) list(c call) reply {
	page, problem := s.parsePage(c, "customer")
	if problem != nil {
		return *problem
	}
	source := &s.account(c.scope).all
	if c.ID != "" {
		source = s.account(c.scope).byCustomer[c.ID]
		if state := s.customerState(c.ID); state != CustomerExists {
			switch s.opts.AbsentCustomerList {
			case ListEmpty:
				source = nil
			case ListError:
				return noSuch(http.StatusBadRequest, "customer", "customer", c.ID, c, state == CustomerOtherMode)
			case ListHistory:
			}
		}
	}
	records := source.sorted()
	if c.StartingAfter != "" {
		cursor := s.intents[c.StartingAfter]
		if cursor == nil || cursor.scope() != c.scope {
			return noSuch(http.StatusBadRequest, "payment_intent", "starting_after", c.StartingAfter, c, false)
		}
		end, _ := slices.BinarySearchFunc(records, cursor, byAge)
		records = records[:end]
	}

	return listOf(page, records, func(r *record) time.Time { return r.Created }, func(r *record) *intentJSON { return r.jsonFor(c) })
}

func (s *Server) retrieve(c call) reply {
	r := s.intents[c.ID]
	if r == nil || r.scope() != c.scope {
		return noSuch(http.StatusNotFound, "payment_intent", "intent", c.ID, c, r != nil && r.Account == c.Account)
	}
	return encode(http.StatusOK, r.jsonFor(c))
}

func (s *Server) customer(c call) reply {
	state := s.customerState(c.ID)
	if state == CustomerMissing || state == CustomerOtherMode {
		return noSuch(http.StatusNotFound, "customer", "id", c.ID, c, state == CustomerOtherMode)
	}
	return encode(http.StatusOK, struct {
		ID      string `json:"id"`
		Object  string `json:"object"`
		Deleted bool   `json:"deleted,omitempty"`
	}{c.ID, "customer", state == CustomerDeleted})
}
