-- A lane is a row of outbox.lanes: one destination's flow control, shared by all
-- processes. It says when the destination next has work (next_at, by rank), when its
-- rate allows a request (rate_at), and whether it is paused or held.
--
-- Producers never write to a lane, or they would wait for each other. They append a
-- row to outbox.wake, which the next claim folds into the lane. A wake has either:
--   rank and due_at  a row of that rank is due then; with a message_id, it stands for that new message alone
--   ordering_key     a row with that key has left the queue; with a due_at, it is not folded before then
--   neither          an endpoint was edited: end any hold, and read its queue afresh
--
-- Claims pass over a lane until its held_until. For a held lane that is the next probe. Any
-- other is resting for a few seconds, after a claim that met locked rows or raised an error.

-- Adds up how long a lane has been paused, held or disabled. The lane's clock is the
-- real time less that, so a message does not use up its time for retries meanwhile.
CREATE OR REPLACE FUNCTION outbox.keep_lane_clock() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.stopped_since IS NULL THEN
        NEW.stopped_since := clock_timestamp();
    ELSE
        NEW.stopped_since := NULL;
        NEW.stopped_for := OLD.stopped_for + (clock_timestamp() - OLD.stopped_since);
    END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER keep_lane_clock BEFORE UPDATE OF paused_at, held_since, disabled ON outbox.lanes
FOR EACH ROW
WHEN ((NEW.paused_at IS NOT NULL OR NEW.held_since IS NOT NULL OR NEW.disabled) <> (OLD.stopped_since IS NOT NULL))
EXECUTE FUNCTION outbox.keep_lane_clock();

-- Moves what the wakes say into their lanes, and returns whether it got anywhere.
CREATE OR REPLACE FUNCTION outbox.fold_wakes() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    -- Bounds the time that one claim spends here after a burst. Later claims fold the rest.
    most_wakes CONSTANT integer := 2000;
    -- A fan-out has a wake for each of its lanes, and folding them all would hold up every other
    -- tenant. So a claim picks this many wakes of endpoints from each transaction, or else one in
    -- `burst_parts` of them. That keeps the number of scans small after a very large fan-out.
    burst_wakes CONSTANT integer := 32;
    burst_parts CONSTANT integer := 100;
    most_scanned CONSTANT integer := 50000;
    few_wakes CONSTANT integer := 4;
    one      outbox.wake;
    folded   integer := 0; -- how many were folded one by one
    wakes    tid[] := '{}';
    found_at tid[];
    at_first integer; -- how many wakes the first scan found
    burst    boolean;
    left_out boolean; -- some wakes were not picked
    -- The lanes that could not be locked. Their wakes are passed over, or enough of
    -- them would keep every other lane's from being folded.
    passed   text[] := '{}';
    keyed    boolean := false;
    grew     boolean := false;
    round    record;
    earliest record;
    tenant   bigint; -- see tenants.sql
BEGIN
    LOOP
        -- The table is normally scanned only once, and its rows are then found by ctid. While
        -- some old snapshot keeps vacuum from clearing it, each scan is slow.
        SELECT array_agg(ctid), count(*) FILTER (WHERE starts_with(destination, 'ep_')) > burst_wakes INTO found_at, burst
        FROM (SELECT ctid, destination FROM outbox.wake
              WHERE destination <> ALL (passed) AND (ordering_key IS NULL OR due_at IS NULL OR due_at <= now())
              LIMIT most_wakes) w;
        EXIT WHEN found_at IS NULL;

        -- A trickle brings a few wakes, each with a rank. Folding them one by one is much quicker than the steps below.
        IF cardinality(found_at) <= few_wakes THEN
            FOR one IN
                DELETE FROM outbox.wake w
                WHERE ctid = ANY (found_at) AND rank IS NOT NULL
                  AND (SELECT true FROM outbox.lanes WHERE destination = w.destination FOR UPDATE SKIP LOCKED)
                RETURNING *
            LOOP
                UPDATE outbox.lanes
                SET next_at[one.rank] = least(next_at[one.rank], coalesce(one.due_at, '-infinity')), short_of_memory = false,
                    tenant_key = coalesce((SELECT coalesce(hashtextextended(e.tenant COLLATE "C", 0) & 9223372036854775807, 0)
                                           FROM outbox.endpoints e WHERE id = one.destination), tenant_key)
                WHERE destination = one.destination;
                folded := folded + 1;
            END LOOP;
            IF folded = cardinality(found_at) THEN
                RETURN true;
            END IF;
        END IF;

        -- Picks again, by the transaction that wrote each wake, and the smallest first.
        burst := burst AND cardinality(passed) < most_wakes;
        at_first := cardinality(found_at);
        IF burst THEN
            found_at := ARRAY(
                SELECT unnest(CASE WHEN fanned THEN tids[:greatest(burst_wakes, cardinality(tids) / burst_parts)] ELSE tids END)
                FROM (
                    SELECT fanned, array_agg(ctid) AS tids
                    FROM (SELECT ctid, xmin, starts_with(destination, 'ep_') AND ordering_key IS NULL AS fanned FROM outbox.wake
                          WHERE destination NOT IN (SELECT unnest(passed)) AND (ordering_key IS NULL OR due_at IS NULL OR due_at <= now())
                          LIMIT most_scanned) w
                    GROUP BY xmin, fanned ORDER BY count(*)
                ) transactions
                LIMIT most_wakes);
        END IF;
        left_out := at_first = most_wakes OR cardinality(found_at) < at_first;

        -- Keeps the wakes whose lanes could be locked. A missing lane is added, and its
        -- wakes are left for the next claim. This is a statement of its own, so that the
        -- next ones see all that was committed by whoever had locked those lanes before.
        WITH seen AS (
            SELECT destination, array_agg(ctid) AS tids, bool_or(ordering_key IS NOT NULL) AS has_keys
            FROM outbox.wake WHERE ctid = ANY (found_at)
            GROUP BY destination
        ), tried AS MATERIALIZED (
            SELECT seen.*, l.destination IS NOT NULL AS locked
            FROM seen LEFT JOIN LATERAL (
                SELECT destination FROM outbox.lanes WHERE destination = seen.destination FOR UPDATE SKIP LOCKED
            ) l ON true
        ), added AS (
            INSERT INTO outbox.lanes (destination)
            SELECT destination FROM tried
            WHERE NOT locked AND (SELECT true FROM outbox.lanes WHERE destination = tried.destination) IS NULL
            ORDER BY destination
            ON CONFLICT DO NOTHING
            RETURNING true
        )
        SELECT ARRAY(SELECT unnest(tids) FROM tried WHERE locked) AS ours, EXISTS (SELECT FROM tried WHERE locked AND has_keys) AS keyed,
               ARRAY(SELECT destination FROM tried WHERE locked) AS locked_lanes,
               ARRAY(SELECT destination FROM tried WHERE NOT locked) AS others, EXISTS (SELECT FROM added) AS grew
        INTO round;
        wakes := round.ours;
        keyed := round.keyed;
        grew := round.grew;
        -- It looks further only if wakes were left out, and locked lanes have most of those that it picked.
        EXIT WHEN grew OR NOT left_out OR cardinality(wakes) >= cardinality(found_at) / 2;
        passed := passed || round.others;
    END LOOP;
    IF wakes = '{}' THEN
        RETURN grew OR folded > 0;
    END IF;

    IF keyed THEN
        wakes := wakes || outbox.pass_turns(wakes);
    END IF;
    -- A batch of events, or a backfill, has many wakes for each lane. The lane takes one
    -- update however many are folded, so the rest go too. IS TRUE makes the list a hash table.
    IF burst AND left_out THEN
        wakes := wakes || ARRAY(
            SELECT ctid FROM (SELECT ctid, destination, ordering_key FROM outbox.wake LIMIT most_scanned) w
            WHERE ordering_key IS NULL AND (destination IN (SELECT unnest(round.locked_lanes))) IS TRUE);
    END IF;

    -- One update for each lane. A join that was planned while there were few lanes
    -- would go on reading them all. A wake with no rank counts for every rank.
    FOR earliest IN
        WITH gone AS (
            DELETE FROM outbox.wake WHERE ctid = ANY (wakes) AND ordering_key IS NULL
            RETURNING destination, rank, coalesce(due_at, '-infinity') AS due_at
        )
        SELECT destination, bool_or(rank IS NULL) AS afresh,
               min(due_at) FILTER (WHERE coalesce(rank, 0) = 0) AS at0, min(due_at) FILTER (WHERE coalesce(rank, 1) = 1) AS at1,
               min(due_at) FILTER (WHERE coalesce(rank, 2) = 2) AS at2, min(due_at) FILTER (WHERE coalesce(rank, 3) = 3) AS at3
        FROM gone GROUP BY destination
    LOOP
        tenant := NULL;
        IF starts_with(earliest.destination, 'ep_') THEN
            SELECT coalesce(hashtextextended(e.tenant COLLATE "C", 0) & 9223372036854775807, 0) INTO tenant
            FROM outbox.endpoints e WHERE id = earliest.destination;
        END IF;
        UPDATE outbox.lanes
        SET next_at[0] = least(next_at[0], earliest.at0), next_at[1] = least(next_at[1], earliest.at1),
            next_at[2] = least(next_at[2], earliest.at2), next_at[3] = least(next_at[3], earliest.at3),
            tenant_key = coalesce(tenant, tenant_key), short_of_memory = false
        WHERE destination = earliest.destination;
        IF earliest.afresh THEN
            UPDATE outbox.lanes SET held_since = NULL, held_until = NULL, failing_since = NULL, failing = '{}'
            WHERE destination = earliest.destination AND (held_since IS NOT NULL OR failing_since IS NOT NULL);
            -- Claims pass over a paused lane, and so would never cancel what a removed endpoint has left.
            UPDATE outbox.lanes SET paused_at = NULL
            WHERE destination = earliest.destination AND paused_at IS NOT NULL AND outbox.was_removed(destination)
              AND NOT EXISTS (SELECT FROM outbox.endpoints WHERE id = earliest.destination);
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- Takes a lane's next free slot of the rate for a read, and returns the seconds until then.
-- A reader sleeps until its slot, so it must not queue behind a long wait that a slower process set.
-- A short wait stays, since other readers may have slots in it.
CREATE OR REPLACE FUNCTION outbox.reserve_slot(name text, rate float8) RETURNS SETOF float8
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM outbox.lanes WHERE destination = name FOR NO KEY UPDATE;
    PERFORM outbox.correct_rate(name, rate) FROM outbox.lanes WHERE destination = name AND rate_at > now() + interval '10 seconds';
    RETURN QUERY
    UPDATE outbox.lanes SET rate_at = greatest(rate_at, clock_timestamp()) + make_interval(secs => 1 / rate), paced_by = rate
    WHERE destination = name
    RETURNING date_part('epoch', rate_at - clock_timestamp()) - 1 / rate;
END $$;
