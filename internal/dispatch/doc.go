// Package dispatch is the engine. It claims due messages in batches, sends them
// concurrently, and records the results in batches. All three overlap.
//
// # The path of a message
//
//	claim.go    leases due messages, and makes each one a task
//	ring.go     leases a new webhook at once, when its producer rings
//	load.go     reads their payloads
//	crew.go     gives the task to a worker of its destination
//	decide.go   asks the rule whether to send, to look or to skip
//	attempt.go  commits the attempt first, if the message must not repeat
//	begin.go    makes those commits, in batches
//	send.go     makes the request, and turns its result into a change
//	record.go   writes the result, which ends the lease
//
// # Emails in batches
//
//	batch.go       makes a claimed email the leader of a new batch, or of its batch in doubt
//	batch_send.go  makes the batch's one request, and gives each member its result
//
// # When the database will not have it
//
//	keeper.go   writes one destination's results apart, while some are locked, refused or slow
//	kept.go     keeps the leases of those results alive
//	removed.go  cancels what a removed endpoint has left
//	trouble.go  lists and logs the work that keeps failing
//
// # What is planned
//
// These files hold pure functions: no lock, no I/O, and the time is an argument.
// Their numbers are in tuning.go.
//
//	room.go     how many messages to claim for each destination
//	share.go    how tenants share the endpoints' slots and memory
//	pace.go     when to claim again
//	health.go   what one result says about its destination
//	report.go   what a batch of results says about each destination
//	retry.go    when to try a message again
//
// # Goroutines and locks
//
// Run's own goroutine is the claimer. While it sleeps, the caller of Ring may take its place, under
// Engine.claimer. Each request in flight has a worker. Each destination
// has one goroutine that begins its attempts. One goroutine records results,
// one renews the leases of those that it could not write, and each keeper has one.
//
// Engine.mu guards the crews, kept.mu the unwritten results, and troubles.mu the troubles.
// None of these is locked during a call to the database or a blocking send on a channel, and
// none is taken under another.
//
// Work flows one way: from the claimer to the workers, and from them to the
// writers. A full channel can therefore stall the earlier stages but cannot
// deadlock them. The only signal that goes back is wake, which never blocks.
// run.go stops the stages in that same order.
package dispatch
