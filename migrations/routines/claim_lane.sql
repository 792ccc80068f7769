-- Claiming the rows of one lane, for outbox.claim_due in claim.sql.

-- Of some due rows that the caller has locked, keeps those that are in their turn and fit in
-- memory. The caller must lease them, since this closes any attempt that one still has open.
-- `used` adds up the large payloads.
CREATE OR REPLACE FUNCTION outbox.sift_due(
    due tid[], bytes bigint, first_bytes bigint,
    OUT places tid[], OUT dues timestamptz[], OUT blocked boolean, OUT too_large boolean, OUT used bigint)
LANGUAGE plpgsql AS $$
BEGIN
    WITH picked AS (
        -- `large` is the running total of large payloads. It equals `largest` while there is only one.
        SELECT *, ordering_key IS NULL OR outbox.is_next(destination, ordering_key, message_id) AS in_turn,
               large <= bytes OR (large = largest AND large <= first_bytes) AS fits
        FROM (
            SELECT *, sum(CASE WHEN size > outbox.large_payload_bytes() THEN size ELSE 0 END) OVER so_far AS large,
                   max(size) OVER so_far AS largest
            FROM unnest(due) place, LATERAL (
                SELECT message_id, destination, due_at, size, started_at, attempts, ordering_key FROM outbox.queue WHERE ctid = place OFFSET 0) q
            WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
        ) summed
    ), expired AS (
        -- An attempt that is still open belongs to a lease that ran out.
        INSERT INTO outbox.journal
        SELECT lost.* FROM picked, outbox.lost_lease_entry(message_id, started_at, attempts) lost WHERE in_turn AND fits AND started_at IS NOT NULL
    )
    SELECT array_agg(place) FILTER (WHERE in_turn AND fits), array_agg(due_at) FILTER (WHERE in_turn AND fits),
           bool_or(NOT in_turn), bool_or(NOT fits), max(large)
    INTO places, dues, blocked, too_large, used FROM picked;
END $$;

-- Leases up to `room` due rows of one lane, lowest rank first. The caller has locked
-- the lane. Large payloads must fit in `bytes` together, or the first of them alone
-- in `first_bytes`.
--
-- The result has no payloads: the process reads those afterwards. If it stalled while
-- reading a large result, this transaction would keep its lanes locked.
CREATE OR REPLACE FUNCTION outbox.claim_lane(
    lane outbox.lanes, token bigint, lease_for interval, rate float8, room integer, bytes bigint, first_bytes bigint
) RETURNS SETOF outbox.lease
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A held lane sends one message at a time, as a probe. So that a few bad messages
    -- cannot keep it held, probes 2, 6, 10, ... prefer a message that has never failed,
    -- and probes 8, 16, 24, ... take the one that has been due longest, whatever its rank.
    untried_every CONSTANT integer := 4;
    untried_first CONSTANT integer := 2;
    oldest_every  CONSTANT integer := 8;
    -- Slots of the rate that passed this recently may still be used. Otherwise the
    -- gaps between claims would keep a lane below its rate.
    catch_up CONSTANT interval := '50 ms';
    -- How many due rows of a rank one claim considers for parking. It bounds how long a claim takes.
    most_parked CONSTANT integer := 500;
    -- Keeps the count of lost leases inside its smallint column.
    most_lost_leases CONSTANT integer := 1000;
    -- A claim must read past every locked row ahead of those that it takes, and other lanes
    -- wait meanwhile. So such a lane then rests, this many times as long as the reading took.
    rest_share   CONSTANT integer := 20;
    longest_rest CONSTANT interval := '5 seconds';
    -- The part of a claim's time that is not that reading: once, and for each row taken.
    claim_takes CONSTANT interval := '1 ms';
    row_takes   CONSTANT interval := '0.1 ms';

    moment    timestamptz := clock_timestamp();
    lane_time timestamptz := coalesce(lane.stopped_since, moment) - lane.stopped_for;
    -- The attempt of a message that may repeat begins here. Any other's begins in
    -- outbox.intend, since its lease may be used for a look and no request.
    counted   boolean := outbox.has_trait(lane, 'may_repeat');
    ranks     integer[] := '{0,1,2,3}';
    this_rank integer;
    probe     integer := 0;
    untried   boolean := false;
    slot_in   float8;  -- seconds until the rate allows more than this claim may take
    taken     integer := 0;
    places    tid[];   -- the rows to lease, and when each was due
    dues      timestamptz[];
    unusual_rows boolean; -- some of them need outbox.sift_due
    blocked   boolean; -- some due row was not in its turn
    too_large boolean; -- some due row did not fit in memory
    used      bigint;
    front     record;  -- the first row that is left of a rank
    skipped   boolean := false; -- another transaction has locked such a row, and it is due
    copied    bigint;  -- messages up to this id came with a copy of the database
    shut_out  boolean; -- the outbox's stamp forbids this process to send
    -- Where there are sources, each read of the queue passes over the unmarked. See source_rows.sql.
    sourced   boolean := EXISTS (SELECT FROM outbox.ledger WHERE only_row);
BEGIN
    -- Every request begins with a lease from here, whatever the release or the type of destination.
    SELECT copied_through, marking OR name IS DISTINCT FROM current_setting('dispatcher.environment', true)
    INTO copied, shut_out FROM outbox.environment WHERE only_row;
    IF shut_out THEN
        PERFORM outbox.check_environment();
    END IF;
    copied := coalesce(copied, 0);
    IF lane.held_since IS NOT NULL THEN
        probe := lane.probes + 1;
        room := 1;
        IF probe % untried_every = untried_first THEN
            untried := EXISTS (
                SELECT FROM outbox.queue
                WHERE destination = lane.destination AND rank IN (1, 2, 3) AND due_at <= moment AND waits = 0
                  AND (NOT sourced OR (SELECT true FROM outbox.unmarked u WHERE u.message_id = queue.message_id) IS NULL));
        ELSIF probe % oldest_every = 0 THEN
            ranks := ARRAY(SELECT r FROM generate_series(0, 3) r ORDER BY lane.next_at[r]);
        END IF;
    END IF;
    IF rate > 0 THEN
        lane.rate_at := greatest(lane.rate_at, moment - catch_up);
        room := least(room, floor(extract(epoch FROM moment - lane.rate_at) * rate) + 1);
        slot_in := extract(epoch FROM lane.rate_at - moment) + room / rate;
    END IF;

    FOREACH this_rank IN ARRAY ranks LOOP
        EXIT WHEN taken >= room OR too_large;
        CONTINUE WHEN lane.next_at[this_rank] > moment;

        SELECT array_agg(ctid), array_agg(due_at), false, bool_or(unusual) INTO places, dues, blocked, unusual_rows FROM (
            SELECT ctid, due_at, ordering_key IS NOT NULL OR size > outbox.large_payload_bytes() OR started_at IS NOT NULL AS unusual
            FROM outbox.queue
            WHERE destination = lane.destination AND rank = this_rank AND due_at BETWEEN lane.next_at[this_rank] AND moment
              AND (waits = 0 OR NOT untried) AND (message_id > copied) IS TRUE -- IS TRUE keeps the planner on queue_due.
              -- Its process has its result, and will write it. See outbox.keep_leases.
              AND (lease_id IS NULL OR (SELECT until FROM outbox.kept_leases k WHERE k.lease_id = queue.lease_id AND until > moment) IS NULL)
              AND (NOT sourced OR (SELECT true FROM outbox.unmarked u WHERE u.message_id = queue.message_id) IS NULL)
            ORDER BY due_at LIMIT room - taken
            FOR UPDATE SKIP LOCKED
        ) due;
        IF unusual_rows THEN
            SELECT * INTO places, dues, blocked, too_large, used FROM outbox.sift_due(places, bytes, first_bytes);
            IF used > 0 THEN
                bytes := greatest(bytes - used, 0);
                first_bytes := 0;
            END IF;
        END IF;
        IF places IS NOT NULL THEN
            -- A lease only moves due_at forward, so a row whose lease runs out is simply due again.
            RETURN QUERY
            UPDATE outbox.queue q
            SET lease_id = token, rank = 0, due_at = moment + lease_for,
                has_turn = q.ordering_key IS NOT NULL,
                tried_since = coalesce(q.tried_since, lane_time),
                lost_leases = least(q.lost_leases + (q.started_at IS NOT NULL)::integer, most_lost_leases),
                attempts = q.attempts + counted::integer,
                started_at = CASE WHEN counted THEN moment END
            FROM (SELECT unnest(places) AS place, unnest(dues) AS due_at) p
            WHERE q.ctid = p.place
            RETURNING q.message_id, q.destination, q.size, q.attempts, q.waits, q.lost_leases, probe,
                      date_part('epoch', lane_time - q.tried_since), p.due_at, moment, slot_in,
                      q.doubt_until, q.permit_until, q.caution, q.heard_id, lane.tenant_key;
            taken := taken + cardinality(places);
        END IF;

        -- Parks the rows that are not in their turn, so that later claims do not read them.
        -- Unparking needs the lane's lock too, so a turn cannot pass to a row while it is being parked.
        IF blocked THEN
            UPDATE outbox.queue SET rank = 4
            WHERE message_id = ANY (ARRAY(
                SELECT message_id FROM (
                    SELECT message_id, ordering_key FROM outbox.queue
                    WHERE destination = lane.destination AND rank = this_rank
                      AND due_at BETWEEN lane.next_at[this_rank] AND moment
                      AND (NOT sourced OR (SELECT true FROM outbox.unmarked u WHERE u.message_id = queue.message_id) IS NULL)
                    ORDER BY due_at LIMIT most_parked
                    FOR UPDATE SKIP LOCKED
                ) ahead
                WHERE ordering_key IS NOT NULL AND NOT outbox.is_next(lane.destination, ordering_key, message_id)));
        END IF;

        -- The next claim starts reading the index here, past the dead entries of finished rows.
        SELECT due_at, message_id, xmax <> '0' AS ever_locked INTO front FROM outbox.queue
        WHERE destination = lane.destination AND rank = this_rank AND due_at >= lane.next_at[this_rank]
          AND (NOT sourced OR (SELECT true FROM outbox.unmarked u WHERE u.message_id = queue.message_id) IS NULL)
        ORDER BY due_at LIMIT 1;
        lane.next_at[this_rank] := coalesce(front.due_at, 'infinity');
        IF front.ever_locked AND front.due_at <= moment THEN
            PERFORM FROM outbox.queue WHERE message_id = front.message_id FOR UPDATE SKIP LOCKED;
            skipped := skipped OR NOT FOUND;
        END IF;
        -- More urgent rows may still be hidden behind rows to park, so later ranks must not go yet.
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
    IF skipped THEN
        lane.held_until := greatest(lane.held_until, clock_timestamp()
            + least(rest_share * (clock_timestamp() - moment - claim_takes - taken * row_takes), longest_rest));
    END IF;
    -- rate_at moves forward even with no rate. Endpoints are visited in order of ready_at,
    -- which follows it, so the others get their turn first.
    UPDATE outbox.lanes
    SET next_at = lane.next_at, probes = lane.probes, held_until = lane.held_until, paced_by = rate,
        short_of_memory = taken = 0 AND too_large IS TRUE,
        rate_at = CASE WHEN rate > 0 THEN lane.rate_at + make_interval(secs => taken / rate) ELSE moment END
    WHERE destination = lane.destination;
END $$;
