package email

// CheckPayload implements senders.PayloadChecker.
func (c *Config) CheckPayload(key string, payload []byte) error {
	from := c.From
	if from == "" && c.APIKey.Reveal() == "" {
		// These are not the daemon's settings, which may well have a default sender.
		from = "unknown@sender.invalid"
	}
	_, err := (&Sender{from: from}).Prepare(key, payload)
	return err
}
