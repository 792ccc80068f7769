// The application's own tables would be here. The outbox's must not be.
