-- How the lane's sender behaves, and the type that this was written for, such as
-- {"type": "sms", "may_repeat": true}. Read it through outbox.has_trait.
ALTER TABLE outbox.lanes ADD COLUMN traits jsonb;
