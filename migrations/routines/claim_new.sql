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
    mine       text := coalesce(current_setting('dispatcher.environment', true), '');
    wakes      tid[];
    wake_lanes text[];
    ids        bigint[];
    moment     timestamptz;
BEGIN
    SELECT array_agg(ctid), array_agg(destination), array_agg(message_id), clock_timestamp() INTO wakes, wake_lanes, ids, moment
    FROM (SELECT ctid, destination, message_id FROM outbox.wake LIMIT most + 1) w;
    -- Unless there is room for all that waits, the most urgent must be found.
    IF cardinality(ids) > most OR array_position(ids, NULL) > 0 THEN
        RETURN NEXT;
        RETURN;
    END IF;

    FOR i IN 1 .. coalesce(cardinality(ids), 0) LOOP
        WITH found AS (
            SELECT q.ctid AS place, q.due_at, l.stopped_for, moment + leases[array_position(names, l.destination)] AS lease_end
            FROM outbox.lanes l, outbox.queue q
            WHERE l.destination = wake_lanes[i] COLLATE "C" AND q.message_id = ids[i]
              -- IS TRUE keeps the planner on the primary key.
              AND (q.destination = l.destination AND q.due_at <= moment AND q.rank BETWEEN 1 AND 3 AND q.size <= largest
                   AND q.attempts = 0 AND q.waits = 0 AND num_nonnulls(q.tried_since, q.ordering_key, q.caution) = 0) IS TRUE
              AND outbox.has_trait(l, 'may_repeat')
              -- Nothing stops or slows the lane, and nothing else in it is due.
              AND l.stopped_since IS NULL AND greatest(l.rate_at, l.held_until) <= moment AND l.ready_at > moment
              -- A claim will come to the lane before this lease ends, so the lane needs no update.
              AND l.next_at[0] <= moment + leases[array_position(names, l.destination)]
              -- The two checks of outbox.claim_lane that keep a row from being sent at all.
              AND coalesce((SELECT name = mine AND NOT marking AND ids[i] > copied_through FROM outbox.environment WHERE only_row), mine = '')
              AND (SELECT true FROM outbox.unmarked WHERE message_id = ids[i]) IS NULL
            FOR UPDATE SKIP LOCKED
        ), leased AS (
            -- A row that was changed since this statement began is not found here, and so keeps its wake.
            UPDATE outbox.queue q
            SET lease_id = token, rank = 0, due_at = f.lease_end, tried_since = moment - f.stopped_for, attempts = 1, started_at = moment
            FROM found f WHERE q.ctid = f.place
            RETURNING q.destination, q.size, f.due_at
        ), folded AS (
            DELETE FROM outbox.wake WHERE ctid = wakes[i] AND message_id = ids[i] AND EXISTS (SELECT FROM leased)
        )
        SELECT destination, size, due_at, moment INTO lane, bytes, was_due_at, claimed_at FROM leased;
        IF NOT FOUND THEN
            loaded := NULL;
            RETURN NEXT;
            RETURN;
        END IF;

        -- A statement of its own, so that it sees an edit that was committed just before the lock.
        SELECT * INTO STRICT loaded FROM outbox.load_leased(ids[i:i], ARRAY[token], true);
        RETURN NEXT;
        IF current_setting('synchronous_commit') = 'off' THEN
            PERFORM outbox.commit_durably();
        END IF;
    END LOOP;
END $$;
