-- Batches after a restore. A restored database has forgotten which messages went in which
-- batch, and their own keys never reached the provider. So no key keeps them from repeating.
--
-- On a destination that has ever been set to send batches:
--   - A bulk message that a restore puts in doubt gets the caution batch_forgotten. It is looked up, and never sent.
--   - For one key window, any other needs a look before its first request: it may be a lost row, inserted again.
-- outbox.intend enforces both. A trigger notes the restore, so the first release's --after-restore has the same effect.
--
-- Both go by the restored row, which lacks later edits. So a message that is edited into or out of
-- bulk gets the history entry goes_alone. It then joins no batch, and counts as bulk after a restore.

CREATE OR REPLACE FUNCTION outbox.goes_alone(message bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM outbox.journal WHERE message_id = message AND outcome = 'goes_alone');
END $$;

-- Any destination that could send batches counts, since `batch` may be set after the edit.
-- A move from one that was never served does not, so a mistyped name keeps no message out of a batch.
CREATE OR REPLACE FUNCTION outbox.note_bulk_edit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce((SELECT outbox.has_trait(l, 'retried_in_doubt') AND outbox.has_trait(l, 'final_at_once')
                 FROM outbox.lanes l WHERE destination = OLD.destination AND type IS NOT NULL), NEW.destination = OLD.destination)
       AND NOT outbox.goes_alone(NEW.id) AND NOT outbox.may_repeat(NEW.destination) THEN
        INSERT INTO outbox.journal (message_id, kind, outcome, detail, actor)
        VALUES (NEW.id, 'action', 'goes_alone', 'a restore could undo this edit, so the message joins no batch', session_user);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER note_bulk_edit AFTER UPDATE OF destination, priority, ordering_key, send_before ON outbox.messages
FOR EACH ROW
WHEN (CASE WHEN OLD.priority = 3 AND num_nonnulls(OLD.ordering_key, OLD.send_before) = 0 THEN OLD.destination END
      IS DISTINCT FROM CASE WHEN NEW.priority = 3 AND num_nonnulls(NEW.ordering_key, NEW.send_before) = 0 THEN NEW.destination END)
EXECUTE FUNCTION outbox.note_bulk_edit();

-- Cautions those of the messages that are in doubt, and may have gone in a batch. They have
-- no key to use while it lasts, so their looks wait for more urgent messages, as in outbox.record_change.
CREATE OR REPLACE FUNCTION outbox.forget_batches(ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    WITH cautioned AS (
        UPDATE outbox.queue q
        SET caution = 'batch_forgotten', permit_until = NULL,
            rank = CASE WHEN rank = 0 AND lease_id IS NULL THEN (SELECT priority FROM outbox.messages WHERE id = q.message_id) ELSE rank END
        WHERE message_id = ANY (ids) AND caution IS DISTINCT FROM 'key_reused'
          AND ((SELECT doubt_since IS NOT NULL AND (priority = 3 AND num_nonnulls(ordering_key, send_before) = 0 OR outbox.goes_alone(id))
                FROM outbox.messages WHERE id = q.message_id)
               OR (SELECT batch_key FROM outbox.frozen WHERE message_id = q.message_id) IS NOT NULL)
        RETURNING destination, rank, due_at
    )
    INSERT INTO outbox.wake (destination, rank, due_at)
    SELECT destination, rank, min(due_at) FROM cautioned WHERE rank BETWEEN 1 AND 3 GROUP BY destination, rank;
END $$;

-- Notes the restore for any destination, since the backup may be older than its setting, or than its lane.
CREATE OR REPLACE FUNCTION outbox.note_restore() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO outbox.lanes (destination, restored_at) VALUES (NEW.destination, now())
    ON CONFLICT (destination) DO UPDATE SET restored_at = excluded.restored_at;
    RETURN NULL;
END $$;

-- Only --after-restore writes such a wake. If no message is pending, the first release's writes nothing else.
CREATE OR REPLACE TRIGGER note_restore AFTER INSERT ON outbox.wake
FOR EACH ROW WHEN (NEW.due_at = '-infinity' AND NEW.rank = 0)
EXECUTE FUNCTION outbox.note_restore();

CREATE OR REPLACE FUNCTION outbox.doubt_batches() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    name text := (SELECT destination FROM outbox.queue WHERE message_id = NEW.message_id);
BEGIN
    IF (SELECT batch_window FROM outbox.lanes WHERE destination = name) IS NOT NULL THEN
        PERFORM outbox.forget_batches(ARRAY[NEW.message_id]);
        -- A source can show a restore with no --after-restore.
        UPDATE outbox.lanes SET restored_at = now()
        WHERE destination = name AND NEW.outcome = 'doubt_after_restore' AND restored_at IS DISTINCT FROM now();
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
