package fakestripe

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// page is the part of a list that a request asks for. The times are Unix seconds, both included.
type page struct{ limit, from, to int64 }

func (s *Server) parsePage(c call, filter string) (page, *reply) {
	query, problem := c.form(filter, "starting_after", "expand[", "limit", "created[gte]", "created[gt]", "created[lte]", "created[lt]")
	p := page{limit: 10, to: math.MaxInt64}
	for param := range query {
		if param != "limit" && !strings.HasPrefix(param, "created[") {
			continue
		}
		n, err := strconv.ParseInt(query.Get(param), 10, 64)
		switch param {
		case "limit":
			p.limit = n
		case "created[gte]":
			p.from = n
		case "created[gt]":
			p.from = n + 1
		case "created[lte]":
			p.to = n
		case "created[lt]":
			p.to = n - 1
		}
		if err != nil || n < 0 || p.limit < 1 || p.limit > 100 {
			return p, new(invalid("parameter_invalid_integer", param, "Invalid integer."))
		}
	}
	if s.opts.PageSize > 0 {
		p.limit = min(p.limit, int64(s.opts.PageSize))
	}
	return p, problem
}

// listOf answers with a page of items, newest first. They are given oldest first, and end before the cursor.
func listOf[Item, JSON any](p page, items []Item, created func(Item) time.Time, show func(Item) JSON) reply {
	list := struct {
		Object  string `json:"object"`
		Data    []JSON `json:"data"`
		HasMore bool   `json:"has_more"`
	}{Object: "list", Data: []JSON{}}
	for _, item := range slices.Backward(items) {
		if created(item).Unix() > p.to {
			continue
		}
		if created(item).Unix() < p.from {
			break
		}
		if list.HasMore = int64(len(list.Data)) == p.limit; list.HasMore {
			break
		}
		list.Data = append(list.Data, show(item))
	}
	return encode(http.StatusOK, list)
}

// olderThan returns the items before the cursor, or all of them if there is none.
func olderThan[Item any](cursor string, items []Item, id func(Item) string) (older []Item, found bool) {
	if cursor == "" {
		return items, true
	}
	at := slices.IndexFunc(items, func(item Item) bool { return id(item) == cursor })
	return items[:max(at, 0)], at >= 0
}
