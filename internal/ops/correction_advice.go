package ops

import "github.com/outbox-dispatcher/dispatcher/internal/outbox"

// HowToReplace names both ways to correct a replaceable message.
const HowToReplace = `Correct it under the same key with "dispatcher enqueue --on-conflict replace", or in SQL with put and on_conflict => 'replace'.`

const (
	// orReplace follows a type's own advice to use a new key.
	orReplace = " Or keep the key. " + HowToReplace

	keyRemembered = "The provider still has this message's earlier refusal under its key, and keeps that for a day or more. " +
		"Once it forgets, the message is looked up and sent by itself."
)

func (a adviser) waitForKey() (string, []Command) {
	if !a.Can(outbox.Cancel) {
		return keyRemembered, nil
	}
	return keyRemembered + " To send it at once, cancel it and enqueue it under a new key.", []Command{command("cancel", a.Key)}
}
