-- Locks the queue rows of some messages until the transaction ends, so that no worker
-- sends one between a caller's check of its state and an action on it. It runs as
-- the owner, because a producer may retry messages but has no right to lock the queue.
CREATE OR REPLACE FUNCTION outbox.lock_queued(keys text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM outbox.queue WHERE message_id = ANY (ARRAY(SELECT id FROM outbox.messages WHERE dedupe_key = ANY (keys)))
    ORDER BY message_id FOR UPDATE;
END $$;
