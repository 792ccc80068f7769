package fakeresend

import (
	"cmp"
	"net/http"
	"net/url"
	"sort"
	"strconv"
)

// timeLayout is PostgreSQL's, which Resend passes on. It is not RFC 3339.
const timeLayout = "2006-01-02 15:04:05.999999-07"

type emailView struct {
	Object    string   `json:"object,omitempty"`
	ID        string   `json:"id"`
	From      string   `json:"from"`
	To        []string `json:"to"`
	Cc        []string `json:"cc"`
	Bcc       []string `json:"bcc"`
	ReplyTo   []string `json:"reply_to"`
	Subject   string   `json:"subject"`
	CreatedAt string   `json:"created_at"`
	LastEvent string   `json:"last_event"`
	Tags      []Tag    `json:"tags,omitempty"`
}

// view is an email as the list shows it, without tags.
func (e Email) view() emailView {
	return emailView{
		ID: e.ID, From: e.From, To: e.To, Cc: e.Cc, Bcc: e.Bcc, ReplyTo: e.ReplyTo, Subject: e.Subject,
		CreatedAt: e.CreatedAt.UTC().Format(timeLayout), LastEvent: e.LastEvent,
	}
}

func (s *Server) retrieve(id string) reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, found := s.position[id]
	if !found {
		return failure(http.StatusNotFound, "not_found", "Email not found.")
	}
	view := s.emails[at].view()
	view.Object, view.Tags = "email", s.emails[at].Tags
	return jsonReply(http.StatusOK, view)
}

// list answers newest first: "after" pages towards older emails, "before" towards newer.
func (s *Server) list(query url.Values) reply {
	after, before := query.Get("after"), query.Get("before")
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "20"))

	s.mu.Lock()
	defer s.mu.Unlock()
	cursor, known := s.position[after+before]
	if err != nil || limit < 1 || limit > 100 || (after+before != "" && !known) {
		return failure(http.StatusUnprocessableEntity, "validation_error", "Invalid pagination.")
	}
	horizon := s.opts.Now().Add(-s.opts.ListLag)
	visible := sort.Search(len(s.emails), func(i int) bool { return s.emails[i].CreatedAt.After(horizon) })

	end := visible
	if after != "" {
		end = min(cursor, visible)
	}
	start := max(0, end-limit)
	more := start > 0
	if before != "" {
		start, end = cursor+1, min(cursor+1+limit, visible)
		more = end < visible
	}
	data := make([]emailView, 0, limit)
	for i := end - 1; i >= start; i-- {
		data = append(data, s.emails[i].view())
	}
	return jsonReply(http.StatusOK, struct {
		Object  string      `json:"object"`
		HasMore bool        `json:"has_more"`
		Data    []emailView `json:"data"`
	}{"list", more, data})
}
