-- Leases up to `room` due rows of one lane, which the caller has locked.
-- Rows over 32 KiB must fit in `bytes` together, or the first of them alone in
-- `first_bytes`. Smaller ones are bounded by count.
CREATE OR REPLACE FUNCTION outbox.claim_lane(
    lane outbox.lanes, token bigint, lease_for interval, rate float8, room integer, bytes bigint, first_bytes bigint
) RETURNS SETOF outbox.lease
LANGUAGE plpgsql AS $$
DECLARE
    moment    timestamptz := clock_timestamp();
    lane_time timestamptz := coalesce(lane.stopped_since, moment) - lane.stopped_for;
    -- A webhook's attempt is counted here. An email's or a charge's is counted
    -- with its intent, since this lease may serve for a look instead.
    counted   boolean := outbox.has_trait(lane, 'may_repeat');
    ranks     integer[] := '{0,1,2,3}';
    this_rank integer;
    probe     integer := 0;
    untried   boolean := false;
    slot_in   float8;
    taken     integer := 0;
    batch     outbox.lease[];
    blocked   boolean;
    too_large boolean;
    used      bigint;
BEGIN
    IF lane.held_since IS NOT NULL THEN
        probe := lane.probes + 1;
        room := 1;
        -- Some probes take a row that has never failed, or the one that has
        -- waited longest, so that no few rows can keep the lane held.
        IF probe % 4 = 2 THEN
            untried := EXISTS (
                SELECT FROM outbox.queue
                WHERE destination = lane.destination AND rank IN (1, 2, 3) AND due_at <= moment AND waits = 0);
        ELSIF probe % 8 = 0 THEN
            ranks := ARRAY(SELECT r FROM generate_series(0, 3) r ORDER BY lane.next_at[r]);
        END IF;
    END IF;
    IF rate > 0 THEN
        -- Slots missed in the last 50 ms may be made up, which absorbs polling.
        lane.rate_at := greatest(lane.rate_at, moment - interval '50 ms');
        room := least(room, floor(extract(epoch FROM moment - lane.rate_at) * rate) + 1);
        slot_in := extract(epoch FROM lane.rate_at - moment) + room / rate;
    END IF;

    FOREACH this_rank IN ARRAY ranks LOOP
        EXIT WHEN taken >= room OR too_large;
        CONTINUE WHEN lane.next_at[this_rank] > moment;

        WITH due AS (
            SELECT ctid AS place, message_id, due_at, size, started_at, attempts, ordering_key FROM outbox.queue
            WHERE destination = lane.destination AND rank = this_rank AND due_at BETWEEN lane.next_at[this_rank] AND moment
              AND (waits = 0 OR NOT untried)
            ORDER BY due_at LIMIT room - taken
            FOR UPDATE SKIP LOCKED
        ), picked AS (
            SELECT *, ordering_key IS NULL OR outbox.is_next(lane.destination, ordering_key, message_id) AS in_turn,
                   large <= bytes OR (large = largest AND large <= first_bytes) AS fits
            FROM (
                SELECT *, sum(CASE WHEN size > 32768 THEN size ELSE 0 END) OVER so_far AS large,
                       max(size) OVER so_far AS largest
                FROM due WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
            ) summed
        ), leased AS (
            UPDATE outbox.queue q
            SET lease_id = token, rank = 0, due_at = moment + lease_for,
                has_turn = q.ordering_key IS NOT NULL,
                tried_since = coalesce(q.tried_since, lane_time),
                lost_leases = least(q.lost_leases + (q.started_at IS NOT NULL)::integer, 1000),
                attempts = q.attempts + counted::integer,
                started_at = CASE WHEN counted THEN moment END
            FROM picked p
            WHERE q.ctid = p.place AND p.in_turn AND p.fits
            RETURNING ROW(q.message_id, q.destination, q.size, q.attempts, q.waits, q.lost_leases, probe,
                          date_part('epoch', lane_time - q.tried_since), p.due_at, moment, slot_in,
                          q.doubt_until, q.permit_until, q.caution, q.heard_id)::outbox.lease AS lease,
                      p.message_id, p.started_at, p.attempts
        ), expired AS (
            INSERT INTO outbox.journal
            SELECT lost.* FROM leased, outbox.lost_lease_entry(message_id, started_at, attempts) lost WHERE started_at IS NOT NULL
        )
        SELECT ARRAY(SELECT lease FROM leased), bool_or(NOT in_turn), bool_or(NOT fits), max(large)
        INTO batch, blocked, too_large, used FROM picked;

        RETURN QUERY SELECT * FROM unnest(batch);
        taken := taken + cardinality(batch);
        IF used > 0 THEN
            bytes := greatest(bytes - used, 0);
            first_bytes := 0;
        END IF;

        -- Parking takes followers out of the way of later claims. Only the
        -- holder of the lane parks and unparks, so no turn is lost in between.
        IF blocked THEN
            UPDATE outbox.queue SET rank = 4
            WHERE message_id = ANY (ARRAY(
                SELECT message_id FROM (
                    SELECT message_id, ordering_key FROM outbox.queue
                    WHERE destination = lane.destination AND rank = this_rank
                      AND due_at BETWEEN lane.next_at[this_rank] AND moment
                    ORDER BY due_at LIMIT 500
                    FOR UPDATE SKIP LOCKED
                ) ahead
                WHERE ordering_key IS NOT NULL AND NOT outbox.is_next(lane.destination, ordering_key, message_id)));
        END IF;

        lane.next_at[this_rank] := coalesce((
            SELECT due_at FROM outbox.queue
            WHERE destination = lane.destination AND rank = this_rank AND due_at >= lane.next_at[this_rank]
            ORDER BY due_at LIMIT 1), 'infinity');
        -- Lower ranks wait until this one has been cleared of followers.
        EXIT WHEN blocked AND lane.next_at[this_rank] <= moment;
    END LOOP;

    IF taken > 0 THEN
        PERFORM outbox.commit_durably();
        lane.next_at[0] := least(lane.next_at[0], moment + lease_for);
        IF probe > 0 THEN
            lane.probes := probe;
            lane.held_until := moment + lease_for;
        END IF;
    END IF;
    -- Moving rate_at on also sends the lane to the back of the line.
    UPDATE outbox.lanes
    SET next_at = lane.next_at, probes = lane.probes, held_until = lane.held_until,
        rate_at = CASE WHEN rate > 0 THEN lane.rate_at + make_interval(secs => taken / rate) ELSE moment END
    WHERE destination = lane.destination;
END $$;

-- Whether an endpoint's lane may send. If not, the lane sleeps until a change
-- to the endpoint or a new row wakes it.
CREATE OR REPLACE FUNCTION outbox.open_endpoint(INOUT lane outbox.lanes)
LANGUAGE plpgsql AS $$
DECLARE
    enabled boolean := (SELECT disabled_at IS NULL FROM outbox.endpoints WHERE id = lane.destination);
BEGIN
    IF enabled AND lane.type = 'endpoint' AND NOT lane.disabled THEN
        RETURN;
    END IF;
    IF enabled IS NULL AND (lane.type = 'endpoint' OR outbox.was_removed(lane.destination)) THEN
        lane.type := 'endpoint';
        PERFORM outbox.cancel_backlog(lane.destination, 1000);
    END IF;
    UPDATE outbox.lanes
    SET type = CASE WHEN enabled IS NULL THEN lane.type ELSE 'endpoint' END,
        disabled = enabled IS NOT TRUE,
        next_at = CASE
            WHEN enabled AND EXISTS (SELECT FROM outbox.queue WHERE destination = lane.destination)
                THEN '[0:3]={-infinity,-infinity,-infinity,-infinity}'
            -- Rows of a removed endpoint that were in flight or locked are left: look again.
            WHEN enabled IS NULL AND lane.type = 'endpoint' AND EXISTS (SELECT FROM outbox.queue WHERE destination = lane.destination)
                THEN array_fill(clock_timestamp() + interval '1 second', '{4}', '{0}')
            ELSE '[0:3]={infinity,infinity,infinity,infinity}'
        END
    WHERE destination = lane.destination
    RETURNING * INTO lane;
END $$;

-- Leases due rows for one process. `plan` says what it has room for:
--   bytes:     room for large payloads
--   lanes:     per configured destination: room, bytes (held), rate, lease (seconds)
--   endpoints: the same for any idle endpoint, with free (slots for all endpoints)
--   busy:      room, held and bytes of the endpoints that it is sending to
-- A row with no message_id means that there may be more to do at once.
--
-- The settings pin the plans: one cached while the queue was tiny would
-- otherwise scan all of it after a burst.
CREATE OR REPLACE FUNCTION outbox.claim(token bigint, plan jsonb) RETURNS SETOF outbox.lease
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    moment timestamptz;
    more   boolean := outbox.fold_wakes();
    bytes  bigint := plan -> 'bytes';
    free   integer := plan -> 'endpoints' -> 'free';
    busy   jsonb := plan -> 'busy';
    visits integer := 0;
    taken  integer := 0;
    lane   outbox.lanes;
    want   jsonb;
    mine   jsonb;
    room   integer;
    spare  bigint;
    share  bigint;
    first_bytes bigint;
    lease  outbox.lease;
BEGIN
    moment := clock_timestamp();
    FOR lane IN
        SELECT * FROM (
            SELECT l.* FROM jsonb_object_keys(plan -> 'lanes') name, LATERAL (
                SELECT * FROM outbox.lanes WHERE destination = name AND ready_at <= moment FOR UPDATE SKIP LOCKED) l
        ) configured
        UNION ALL
        -- Endpoints that hang time out together. Taken a few at a time, they
        -- do not make one long claim for the working ones to wait behind.
        (
            SELECT * FROM (
                SELECT * FROM outbox.lanes
                WHERE starts_with(destination, 'ep_') AND ready_at <= moment AND failing_since IS NULL
                  AND (busy -> destination -> 'room') IS DISTINCT FROM '0'
                ORDER BY ready_at LIMIT least(free, 100)
                FOR UPDATE SKIP LOCKED
            ) working
            UNION ALL
            SELECT * FROM (
                SELECT * FROM outbox.lanes
                WHERE starts_with(destination, 'ep_') AND ready_at <= moment AND failing_since IS NOT NULL
                  AND (busy -> destination -> 'room') IS DISTINCT FROM '0'
                ORDER BY ready_at LIMIT least(free, 2)
                FOR UPDATE SKIP LOCKED
            ) failing
            ORDER BY ready_at
        )
    LOOP
        visits := visits + 1;
        IF starts_with(lane.destination, 'ep_') THEN
            lane := outbox.open_endpoint(lane);
            CONTINUE WHEN lane.disabled OR lane.ready_at = 'infinity' OR free <= 0;
            want := plan -> 'endpoints';
            mine := coalesce(busy -> lane.destination, want);
            -- The fuller the pool, the less of it one endpoint may hold, so
            -- those that hang leave room for those that answer.
            room := least((mine -> 'room')::integer, greatest(free / 8 - (mine -> 'held')::integer, 1));
            -- However many hang, endpoints leave the operator room for the largest payload.
            spare := bytes - (10 << 20);
        ELSE
            want := plan -> 'lanes' -> lane.destination;
            mine := want;
            room := mine -> 'room';
            spare := bytes;
        END IF;

        -- A destination may hold as many bytes as it leaves free, and an endpoint
        -- an eighth of that. One that holds none may take one payload of any size that fits.
        share := greatest(CASE WHEN starts_with(lane.destination, 'ep_') THEN spare / 8 - (mine -> 'bytes')::bigint
                               ELSE (spare - (mine -> 'bytes')::bigint) / 2 END, 0);
        first_bytes := CASE WHEN mine -> 'bytes' = '0' THEN spare ELSE 0 END;

        FOR lease IN
            SELECT * FROM outbox.claim_lane(lane, token, make_interval(secs => (want -> 'lease')::float8),
                                            (want -> 'rate')::float8, room, share, first_bytes)
        LOOP
            taken := taken + 1;
            free := free - starts_with(lane.destination, 'ep_')::integer;
            bytes := bytes - CASE WHEN lease.size > 32768 THEN lease.size ELSE 0 END;
            RETURN NEXT lease;
        END LOOP;
    END LOOP;

    IF taken = 0 AND (more OR visits > 0) THEN
        lease := NULL;
        RETURN NEXT lease;
    END IF;
END $$;
