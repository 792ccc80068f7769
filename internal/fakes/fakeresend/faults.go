package fakeresend

import (
	"maps"
	"net/http"
	"time"
)

// Op is an API operation.
type Op string

// The operations that the fake serves.
const (
	OpSend     Op = "send" // one email, or a batch
	OpList     Op = "list"
	OpRetrieve Op = "retrieve"
)

// Call describes a request to the fault hook.
type Call struct {
	Op Op
	// Key is a send's idempotency key, in its wire form.
	Key string
	// N counts from 1: the sends under this key, or the reads of this operation.
	N int
	// Batch is the number of emails in a batch, and 0 for any other request.
	Batch int
}

// Kind is a way to fail.
type Kind uint8

const (
	// None serves the request.
	None Kind = iota
	// Drop closes the connection, with no effect.
	Drop
	// Hang never answers, with no effect.
	Hang
	// Fail500 answers 500, with no effect.
	Fail500
	// HTML502 answers as a proxy would, with no effect.
	HTML502
	// Redirect answers 302 with the list's address, with no effect.
	Redirect
	// Refuse answers with the Fault's Status, Name and Message, with no effect.
	Refuse
	// StuckLock drops the connection and leaves the key in flight until it
	// expires or ReleaseLocks is called, with no effect.
	StuckLock
	// AcceptThenDrop does the work and closes the connection.
	AcceptThenDrop
	// AcceptThenHang does the work and never answers.
	AcceptThenHang
	// AcceptThen500 does the work and answers 500.
	AcceptThen500
	// AcceptThenHTML502 does the work and answers as a proxy would.
	AcceptThenHTML502
	// AcceptWithoutID does the work and answers 200 with an empty object.
	AcceptWithoutID
	// AcceptWithFewIDs queues a whole batch, and leaves the first id out of the reply. A resend gets them all.
	// A single email is served as usual.
	AcceptWithFewIDs
	// AcceptPart queues the first half of a batch, rounded up, and answers 500, or as Refuse does if the Fault has a Status.
	// The Fault's Resend says what the key does from then on. A single email is served as usual.
	AcceptPart
)

// Fault says how one request goes wrong. The zero value is no fault.
type Fault struct {
	Kind Kind
	// Delay, then Until, hold the work back with the key in flight. The work is
	// done even if the client has given up by then.
	Delay time.Duration
	Until <-chan struct{}
	// Status, Name and Message are for Refuse. With no Name, Message is the whole body.
	Status        int
	Name, Message string
	// Resend is for AcceptPart.
	Resend Resend
	// Header is added to the reply.
	Header http.Header
}

// SetFaults installs a hook that is asked about every request; nil removes it.
// The hook runs with no lock held, so it may call the Server, and it may run
// concurrently with itself.
func (s *Server) SetFaults(hook func(Call) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = hook
}

// arrive records a request and asks for its fault.
func (s *Server) arrive(in incoming) Fault {
	s.mu.Lock()
	s.calls[in.op]++
	call := Call{Op: in.op, Key: in.key, N: s.calls[in.op], Batch: len(in.items)}
	if in.op == OpSend {
		s.requests[in.key] = append(s.requests[in.key], Request{At: s.opts.Now(), BodyHash: in.hash})
		call.N = len(s.requests[in.key])
	}
	if in.batch {
		s.batches = append(s.batches, newBatchRequest(in, s.opts.Now()))
	}
	hook := s.faults
	s.mu.Unlock()
	if hook == nil {
		return Fault{}
	}
	return hook(call)
}

func (s *Server) wait(f Fault) {
	time.Sleep(s.opts.Latency + f.Delay)
	if f.Until != nil {
		<-f.Until
	}
}

const gatewayPage = "<html><body><h1>502 Bad Gateway</h1></body></html>"

// preempt plays the faults that strike before the API sees the request.
func (f Fault) preempt(w http.ResponseWriter, r *http.Request) bool {
	maps.Copy(w.Header(), f.Header)
	switch {
	case f.Kind == Drop, f.Kind == Hang, f.Kind == HTML502:
		f.deliver(w, r, reply{})
	case f.Kind == Redirect:
		http.Redirect(w, r, "/emails", http.StatusFound)
	case f.Kind == Refuse && f.Name == "":
		reply{f.Status, []byte(f.Message)}.write(w)
	case f.Kind == Refuse:
		failure(f.Status, f.Name, f.Message).write(w)
	default:
		return false
	}
	return true
}

// deliver writes a reply, or what the fault puts in its place.
func (f Fault) deliver(w http.ResponseWriter, r *http.Request, out reply) {
	switch f.Kind {
	case Hang, AcceptThenHang:
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	case Drop, AcceptThenDrop, StuckLock:
		panic(http.ErrAbortHandler)
	case Fail500, AcceptThen500:
		out = serverError()
	case HTML502, AcceptThenHTML502:
		out = reply{http.StatusBadGateway, []byte(gatewayPage)}
	case AcceptWithoutID:
		out = reply{http.StatusOK, []byte("{}")}
	case None, Redirect, Refuse, AcceptWithFewIDs, AcceptPart:
	}
	out.write(w)
}
