package senders

// PayloadChecker is a Config that can tell whether its destination could send a payload.
// A type that sends any JSON need not be one.
type PayloadChecker interface {
	// CheckPayload returns the error that Provider.Prepare would. It must work with
	// no credential, since a producer has none.
	CheckPayload(key string, payload []byte) error
}
