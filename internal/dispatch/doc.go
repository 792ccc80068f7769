// Package dispatch is the engine. It claims due messages in batches, sends them
// concurrently, and records the results in batches. All three overlap.
//
// # The path of a message
//
//	claim.go    leases due messages, and makes each one a task
//	crew.go     gives the task to a worker of its destination
//	decide.go   asks the rule whether to send, to look or to skip
//	attempt.go  commits the attempt first, if the message must not repeat
//	send.go     makes the request, and turns its result into a change
//	record.go   writes the result, which ends the lease
//
// # What is planned
//
// These files hold pure functions: no lock, no I/O, and the time is an argument.
// Their numbers are in tuning.go.
//
//	room.go     how many messages to claim for each destination
//	pace.go     when to claim again
//	health.go   what one result says about its destination
//	report.go   what a batch of results says about each destination
//	retry.go    when to try a message again
//
// # Goroutines and locks
//
// Run's own goroutine is the claimer. Each request in flight has a worker. One
// goroutine begins attempts, and one records results.
//
// Engine.mu guards the crews. It is never locked during I/O or a send on a channel,
// and no other lock is taken under it. The only other lock lets refused batches
// be written one at a time, and comes first where both are locked.
//
// Work flows one way: from the claimer to the workers, and from them to the two
// writers. A full channel can therefore stall the earlier stages but cannot
// deadlock them. The only signal that goes back is wake, which never blocks.
// run.go stops the stages in that same order.
package dispatch
