-- Batches after a restore. A restored database has forgotten which messages went in which
-- batch, and their own keys never reached the provider. So no key keeps them from repeating.
--
-- On a destination that has ever been set to send batches:
--   - A bulk message that a restore puts in doubt gets the caution batch_forgotten. It is looked up, and never sent.
--   - For one key window, any other needs a look before its first request: it may be a lost row, inserted again.
-- outbox.intend enforces both. A trigger notes the restore, so the first release's --after-restore has the same effect.

-- Cautions those of the messages that are in doubt, and may have gone in a batch.
CREATE OR REPLACE FUNCTION outbox.forget_batches(ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE outbox.queue q SET caution = 'batch_forgotten', permit_until = NULL
    WHERE message_id = ANY (ids) AND caution IS DISTINCT FROM 'key_reused'
      AND ((SELECT priority = 3 AND ordering_key IS NULL AND send_before IS NULL AND doubt_since IS NOT NULL
            FROM outbox.messages WHERE id = q.message_id)
           OR (SELECT batch_key FROM outbox.frozen WHERE message_id = q.message_id) IS NOT NULL);
END $$;

-- Notes that a destination's database has just been restored.
CREATE OR REPLACE FUNCTION outbox.note_restore(name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE outbox.lanes SET restored_at = now() WHERE destination = name AND batch_window IS NOT NULL AND restored_at IS DISTINCT FROM now();
END $$;

CREATE OR REPLACE FUNCTION outbox.doubt_batches() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    name text := (SELECT destination FROM outbox.queue WHERE message_id = NEW.message_id);
BEGIN
    IF (SELECT batch_window FROM outbox.lanes WHERE destination = name) IS NOT NULL THEN
        PERFORM outbox.forget_batches(ARRAY[NEW.message_id]);
        PERFORM outbox.note_restore(name) WHERE NEW.outcome = 'doubt_after_restore';
    END IF;
    RETURN NULL;
END $$;

-- A message that the watchdog finds with no queue row may have been sent from another database, too.
CREATE OR REPLACE TRIGGER doubt_batches AFTER INSERT ON outbox.journal
FOR EACH ROW WHEN (NEW.outcome = 'doubt_after_restore' OR NEW.outcome = 'queued_by_watchdog')
EXECUTE FUNCTION outbox.doubt_batches();

-- Notes that a destination is set to send batches. The first time, it makes up for
-- a restore that has just happened: the backup may be older than the setting.
CREATE OR REPLACE FUNCTION outbox.note_batching(name text, remembered_for interval) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    known    interval := (SELECT batch_window FROM outbox.lanes WHERE destination = name);
    doubted  bigint[];
    restored timestamptz;
BEGIN
    IF known >= remembered_for THEN
        RETURN;
    END IF;
    PERFORM outbox.commit_durably();
    IF known IS NULL THEN
        SELECT array_agg(q.message_id), max(j.at) FILTER (WHERE j.outcome = 'doubt_after_restore') INTO doubted, restored
        FROM outbox.queue q, LATERAL (SELECT at, outcome FROM outbox.journal WHERE message_id = q.message_id OFFSET 0) j
        WHERE q.destination = name AND q.rank = 0 AND j.outcome IN ('doubt_after_restore', 'queued_by_watchdog');
        PERFORM outbox.forget_batches(doubted);
    END IF;
    UPDATE outbox.lanes SET batch_window = greatest(batch_window, remembered_for), restored_at = greatest(restored_at, restored)
    WHERE destination = name;
END $$;
