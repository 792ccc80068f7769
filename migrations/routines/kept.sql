-- Results that cannot be written yet. Their process keeps them in memory, and calls
-- these functions until it has written them. Neither waits for a row, and neither
-- fires a trigger on the messages.

-- Makes leases last for `term` from now, so that no process sends their messages again.
--
-- An application may have locked the queue row too, and its lease then cannot be
-- renewed in place. So the lease ids also go in outbox.kept_leases, and a claim passes
-- over any row with one of those, however overdue.
CREATE OR REPLACE FUNCTION outbox.keep_leases(ids bigint[], tokens bigint[], term interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '20ms' AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    INSERT INTO outbox.kept_leases SELECT token, moment + term FROM unnest(tokens) token
    ON CONFLICT (lease_id) DO UPDATE SET until = excluded.until;
    DELETE FROM outbox.kept_leases
    WHERE lease_id = ANY (ARRAY(SELECT lease_id FROM outbox.kept_leases WHERE until < moment FOR UPDATE SKIP LOCKED));
    BEGIN
        UPDATE outbox.queue SET due_at = greatest(due_at, moment + term)
        WHERE message_id = ANY (ARRAY(
            SELECT message_id FROM outbox.queue WHERE message_id = ANY (ids) AND lease_id = ANY (tokens) FOR UPDATE SKIP LOCKED));
    EXCEPTION WHEN lock_not_available THEN
        NULL; -- The whole table is locked, so no claim can run either.
    END;
END $$;

-- Which of the given messages another transaction has locked. For each of `ids` it tests
-- the queue row. For each of `ledger_ids` it tests the message's own row.
CREATE OR REPLACE FUNCTION outbox.locked_among(ids bigint[], ledger_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    LOCK TABLE outbox.messages, outbox.queue, outbox.journal IN ROW EXCLUSIVE MODE NOWAIT;
    RETURN ARRAY(
        SELECT message_id FROM outbox.queue WHERE message_id = ANY (ids)
        EXCEPT SELECT * FROM (SELECT message_id FROM outbox.queue WHERE message_id = ANY (ids) FOR UPDATE SKIP LOCKED) free
    ) || ARRAY(
        SELECT id FROM outbox.messages WHERE id = ANY (ledger_ids)
        EXCEPT SELECT * FROM (SELECT id FROM outbox.messages WHERE id = ANY (ledger_ids) FOR NO KEY UPDATE SKIP LOCKED) free);
EXCEPTION WHEN lock_not_available THEN
    RETURN ids; -- A whole table is locked.
END $$;
