package stripe

// CheckPayload implements senders.PayloadChecker.
func (*Config) CheckPayload(key string, payload []byte) error {
	_, err := new(Sender).Prepare(key, payload)
	return err
}
