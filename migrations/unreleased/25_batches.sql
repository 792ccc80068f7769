-- A batch is the frozen requests that share a batch_key, in order of batch_place. It has
-- no bytes of its own, so whatever finishes, erases or deletes a member removes that member's.
ALTER TABLE outbox.frozen ADD COLUMN batch_key text COLLATE "C", ADD COLUMN batch_place smallint, ADD COLUMN batch_size smallint;

CREATE INDEX frozen_by_batch ON outbox.frozen (batch_key) WHERE batch_key IS NOT NULL;

-- The largest batch that a message may join, after one that it was in was refused. 1 means that it goes alone.
ALTER TABLE outbox.queue ADD COLUMN batch_most smallint;

-- batch_window is the key window of a destination that has ever been set to send batches.
-- restored_at is when a destination's messages were last put in doubt after a restore.
ALTER TABLE outbox.lanes ADD COLUMN batch_window interval, ADD COLUMN restored_at timestamptz;
