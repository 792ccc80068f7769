-- The short claim, for a trickle. outbox.claim_due searches the lanes, and needs a second call
-- to load what it found. But a wake that names a new message says where to look.
--
-- It takes only a message that outbox.claim_due would take with nothing to weigh. Any other
-- is left as it was, wake and all, so a process may use either claim at any time.

-- Leases and loads up to `most` new messages of the destinations in `names`. The caller has room for
-- so many of each, and none has a rate. `leases` has the length of a lease for each.
-- A row of nulls means that wakes are left for outbox.claim_due, which also explains the settings.
CREATE OR REPLACE FUNCTION outbox.claim_new(token bigint, most integer, names text[], leases interval[])
RETURNS TABLE (lane text, bytes integer, was_due_at timestamptz, claimed_at timestamptz, loaded outbox.loaded)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms'
AS $$
DECLARE
    -- The whole result must fit in the socket's buffer, or a process that stalled would keep its lanes locked.
    largest CONSTANT integer := 8192;
    w record;
BEGIN
    FOR w IN
        SELECT ctid AS place, message_id, destination, clock_timestamp() AS moment, leases[array_position(names, destination)] AS lease_for,
               coalesce(current_setting('dispatcher.environment', true), '') AS environment
        FROM outbox.wake LIMIT most + 1
    LOOP
        WITH found AS (
            SELECT q.ctid AS place, q.due_at, l.stopped_for
            FROM outbox.lanes l, outbox.queue q
            WHERE l.destination = w.destination AND most > 0 AND outbox.has_trait(l, 'may_repeat')
              -- Nothing stops or slows the lane, and nothing else in it is due.
              AND l.stopped_since IS NULL AND greatest(l.rate_at, l.held_until) <= w.moment AND l.ready_at > w.moment
              -- A claim will come to the lane before this lease ends, so the lane needs no update.
              AND l.next_at[0] <= w.moment + w.lease_for
              AND q.message_id = w.message_id
              AND (q.destination = w.destination AND q.due_at <= w.moment AND q.rank BETWEEN 1 AND 3 AND q.size <= largest
                   AND q.attempts = 0 AND q.waits = 0 AND num_nonnulls(q.tried_since, q.ordering_key, q.caution) = 0) IS TRUE
              -- The two checks of outbox.claim_lane that keep a row from being sent at all.
              AND coalesce((SELECT name = w.environment AND NOT marking AND w.message_id > copied_through
                            FROM outbox.environment WHERE only_row), w.environment = '')
              AND (SELECT true FROM outbox.unmarked u WHERE u.message_id = w.message_id) IS NULL
            FOR UPDATE SKIP LOCKED
        ), folded AS (
            DELETE FROM outbox.wake WHERE ctid = w.place AND EXISTS (SELECT FROM found)
        )
        UPDATE outbox.queue q
        SET lease_id = token, rank = 0, due_at = w.moment + w.lease_for, tried_since = w.moment - f.stopped_for, attempts = 1, started_at = w.moment
        FROM found f WHERE q.ctid = f.place
        RETURNING q.destination, q.size, f.due_at, w.moment INTO lane, bytes, was_due_at, claimed_at;
        IF NOT FOUND THEN
            loaded := NULL;
            RETURN NEXT;
            RETURN;
        END IF;

        -- A statement of its own, so that it sees an edit that was committed just before the lock.
        SELECT * INTO STRICT loaded FROM outbox.load_leased(ARRAY[w.message_id], ARRAY[token], true);
        RETURN NEXT;
        most := most - 1;
        IF current_setting('synchronous_commit') = 'off' THEN
            PERFORM outbox.commit_durably();
        END IF;
    END LOOP;
END $$;
