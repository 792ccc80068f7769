package ops

import "time"

// Standing says what became of an action that is tied to what a person saw.
type Standing int

// The standings. Only Done changed anything.
const (
	// Open means that the action has not been applied, and that nothing has outdated it.
	Open Standing = iota
	Done
	// AlreadyDone means that the same action was applied since the person looked.
	AlreadyDone
	// Outdated means that something else happened since they looked.
	Outdated
	// Refused means that nothing happened since, but the rules forbid the action.
	Refused
)

// Answer is the standing of an action, and the reason for it.
type Answer struct {
	Standing Standing
	// Why has the message or destination as its unspoken subject, as in "was paused".
	// For Refused it is a clause of its own.
	Why string
}

// mostTries bounds how often a row is read again because it changed between two statements.
const mostTries = 3

// keepsChanging is the answer once those tries are used up.
var keepsChanging = Answer{Refused, "it keeps changing; try again"}

// atClock says when something happened, as the dashboard's pages write times.
func atClock(t time.Time) string { return "at " + t.UTC().Format(time.DateTime) + " UTC" }
