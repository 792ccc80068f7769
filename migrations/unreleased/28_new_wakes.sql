-- Set in a wake that stands for one new message and nothing else. See claim_new.sql.
ALTER TABLE outbox.wake ADD COLUMN message_id bigint;
