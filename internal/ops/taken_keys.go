package ops

import "fmt"

func (s Status) takenKeyConcerns() (all []Concern) {
	for _, t := range s.TakenKeys {
		all = append(all, Concern{
			Kind: KindKeyTaken, Destination: t.Destination, Count: t.Charges,
			Message: fmt.Sprintf("retry_declined has stopped for %s, because the key of the next retry, such as %s, is taken or too long. "+
				"Check that the message with that key did not charge for the same invoice. Then enqueue a retry_of the charge "+
				"under another key, and the schedule goes on. Or end it with a void_of.", CountOf(t.Charges, "charge"), t.Key),
			Key: t.ChargeKey, Command: command("show", t.ChargeKey),
		})
	}
	return all
}
