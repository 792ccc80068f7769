-- Ending messages whose send_before has passed, even in a paused or held lane.

-- Ends those of the given waiting messages whose send_before has passed, and returns how
-- many. They are cancelled, or failed if they may repeat and an earlier attempt may have
-- arrived. Locked ones are passed over.
--
-- Two kinds may have had their effect, and are left for a look: those in doubt, and
-- those that became due longer ago than their lane's key_window. A lane has a
-- key_window only if its traits make the window run from when a message became due.
CREATE OR REPLACE FUNCTION outbox.expire_rows(ids bigint[]) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '20ms' AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    unsent bigint[];
    unsure bigint[];
BEGIN
    SELECT coalesce(array_agg(id) FILTER (WHERE NOT maybe), '{}'), coalesce(array_agg(id) FILTER (WHERE maybe), '{}')
    INTO unsent, unsure
    FROM (
        SELECT m.id, outbox.may_repeat(m.destination) AND (
            q.started_at IS NOT NULL OR EXISTS (SELECT FROM outbox.journal WHERE message_id = m.id AND outcome = 'doubt')) AS maybe
        FROM (SELECT * FROM outbox.queue
              -- IS TRUE keeps the planner on the primary key.
              WHERE message_id = ANY (ids) AND (send_before <= moment AND doubt_until IS NULL AND (lease_id IS NULL OR due_at <= moment)) IS TRUE
              FOR UPDATE SKIP LOCKED) q,
             LATERAL (SELECT * FROM outbox.messages WHERE id = q.message_id FOR NO KEY UPDATE SKIP LOCKED) m
        WHERE m.doubt_since IS NULL
          AND NOT EXISTS (
              SELECT FROM outbox.lanes l, outbox.first_due(m.created_at, m.send_after, m.due_since) became_due
              WHERE l.destination = q.destination AND became_due < m.send_before AND became_due <= moment - l.key_window)
    ) due;
    PERFORM outbox.finish_unsent(unsent, 'cancelled', 'expired', 'send_before passed');
    PERFORM outbox.finish_unsent(unsure, 'failed', 'expired', 'send_before passed; an earlier attempt may have arrived');
    RETURN cardinality(unsent) + cardinality(unsure);
END $$;

-- The same for a batch of its own choosing. The first release's daemons call it. It cannot
-- call outbox.expire_rows, for the reason that traits.sql gives.
CREATE OR REPLACE FUNCTION outbox.expire() RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '20ms' AS $$
DECLARE
    -- Keeps each transaction short. The daemon calls again until none is left.
    batch_size CONSTANT integer := 1000;
    moment timestamptz := clock_timestamp();
    unsent bigint[];
    unsure bigint[];
BEGIN
    SELECT coalesce(array_agg(id) FILTER (WHERE NOT maybe), '{}'), coalesce(array_agg(id) FILTER (WHERE maybe), '{}')
    INTO unsent, unsure
    FROM (
        -- is_webhook is may_repeat, under a name that every daemon's role may call.
        SELECT m.id, outbox.is_webhook(m.destination) AND (
            q.started_at IS NOT NULL OR EXISTS (SELECT FROM outbox.journal WHERE message_id = m.id AND outcome = 'doubt')) AS maybe
        FROM (SELECT * FROM outbox.queue
              WHERE send_before <= moment AND doubt_until IS NULL AND (lease_id IS NULL OR due_at <= moment)
              FOR UPDATE SKIP LOCKED) q,
             LATERAL (SELECT * FROM outbox.messages WHERE id = q.message_id FOR NO KEY UPDATE SKIP LOCKED) m
        WHERE m.doubt_since IS NULL
          AND NOT EXISTS (
              SELECT FROM outbox.lanes l, outbox.first_due(m.created_at, m.send_after, m.due_since) became_due
              WHERE l.destination = q.destination AND became_due < m.send_before AND became_due <= moment - l.key_window)
        LIMIT batch_size
    ) due;
    IF unsent <> '{}' OR unsure <> '{}' THEN
        PERFORM outbox.finish_unsent(unsent, 'cancelled', 'expired', 'send_before passed');
        PERFORM outbox.finish_unsent(unsure, 'failed', 'expired', 'send_before passed; an earlier attempt may have arrived');
    END IF;
    RETURN cardinality(unsent) + cardinality(unsure);
END $$;
