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

-- Moves what the wakes say into their lanes, and returns whether there were any.
CREATE OR REPLACE FUNCTION outbox.fold_wakes() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    notes tid[];
    keyed boolean;
    news  record;
BEGIN
    -- The table is read once: under an old snapshot it holds many dead rows.
    notes := ARRAY(SELECT ctid FROM outbox.wake LIMIT 2000);
    IF notes = '{}' THEN
        RETURN false;
    END IF;

    -- The lanes are locked in a statement of their own, so that what follows
    -- sees all that their last holder did.
    WITH seen AS (
        SELECT destination, array_agg(ctid) AS tids, bool_or(ordering_key IS NOT NULL) AS has_keys
        FROM outbox.wake WHERE ctid = ANY (notes)
        GROUP BY destination
    ), held AS MATERIALIZED (
        SELECT seen.*, l.destination IS NOT NULL AS locked
        FROM seen LEFT JOIN LATERAL (
            SELECT destination FROM outbox.lanes WHERE destination = seen.destination FOR UPDATE SKIP LOCKED
        ) l ON true
    ), opened AS (
        INSERT INTO outbox.lanes (destination)
        SELECT destination FROM held
        WHERE NOT locked AND (SELECT true FROM outbox.lanes WHERE destination = held.destination) IS NULL
        ORDER BY destination
        ON CONFLICT DO NOTHING
    )
    SELECT array_agg(tid), bool_or(has_keys) INTO notes, keyed FROM held, unnest(tids) tid WHERE locked;

    IF keyed THEN
        notes := notes || outbox.pass_turns(notes);
    END IF;

    -- A loop, because a join planned while there were few lanes would read them all.
    FOR news IN
        WITH gone AS (
            DELETE FROM outbox.wake WHERE ctid = ANY (notes) AND ordering_key IS NULL
            RETURNING destination, rank, coalesce(due_at, '-infinity') AS due_at
        )
        SELECT destination, bool_or(rank IS NULL) AS afresh,
               min(due_at) FILTER (WHERE coalesce(rank, 0) = 0) AS at0, min(due_at) FILTER (WHERE coalesce(rank, 1) = 1) AS at1,
               min(due_at) FILTER (WHERE coalesce(rank, 2) = 2) AS at2, min(due_at) FILTER (WHERE coalesce(rank, 3) = 3) AS at3
        FROM gone GROUP BY destination
    LOOP
        UPDATE outbox.lanes
        SET next_at[0] = least(next_at[0], news.at0), next_at[1] = least(next_at[1], news.at1),
            next_at[2] = least(next_at[2], news.at2), next_at[3] = least(next_at[3], news.at3)
        WHERE destination = news.destination;
        IF news.afresh THEN
            UPDATE outbox.lanes SET held_since = NULL, held_until = NULL, failing_since = NULL, failing = '{}'
            WHERE destination = news.destination AND (held_since IS NOT NULL OR failing_since IS NOT NULL);
        END IF;
    END LOOP;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION outbox.record_report(r outbox.report) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    lane   outbox.lanes;
BEGIN
    SELECT * INTO lane FROM outbox.lanes
    WHERE destination = r.destination
      AND (failing_since IS NOT NULL OR num_nonnulls(r.probe, r.code, r.pause_for, r.unused_for) > 0)
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    IF r.succeeded THEN
        lane.failing := '{}';
        lane.failing_since := NULL;
    END IF;
    -- Only a probe ends a hold: other successes may predate it.
    IF r.probe = 'passed' THEN
        lane.held_since := NULL;
        lane.held_until := NULL;
    ELSIF r.probe IS NOT NULL AND lane.held_since IS NOT NULL THEN
        lane.held_until := moment;
    END IF;

    IF r.code IS NOT NULL THEN
        lane.failing := ARRAY(SELECT DISTINCT id FROM unnest(lane.failing || r.failed) id LIMIT 100);
        -- Failures far apart, with nothing sent in between, are not one long failure.
        IF lane.failing_since IS NULL OR moment - lane.failed_at > make_interval(secs => r.disable_after / 2) THEN
            lane.failing_since := moment;
        END IF;
        lane.failed_at := moment;
        IF lane.held_since IS NULL AND cardinality(lane.failing) >= r.trips_at THEN
            lane.held_since := moment;
            lane.probes := 0;
        END IF;
        IF lane.held_since = moment OR (lane.held_since IS NOT NULL AND r.probe = 'failed') THEN
            lane.held_until := moment + make_interval(secs => r.hold_for);
            lane.hold_code := r.code;
            lane.hold_reason := r.reason;
        ELSIF lane.held_since IS NOT NULL THEN
            lane.held_until := greatest(lane.held_until, moment + make_interval(secs => r.asked_for));
        END IF;

        IF moment >= lane.failing_since + make_interval(secs => r.disable_after) THEN
            UPDATE outbox.endpoints
            SET disabled_at = moment,
                disabled_reason = CASE WHEN r.disable_after = 0 THEN r.reason ELSE 'it kept failing: ' || r.reason END
            WHERE id = (SELECT id FROM outbox.endpoints WHERE id = r.destination AND disabled_at IS NULL FOR NO KEY UPDATE SKIP LOCKED);
        END IF;
    END IF;

    UPDATE outbox.lanes
    SET failing = lane.failing, failing_since = lane.failing_since, failed_at = lane.failed_at, probes = lane.probes,
        held_since = lane.held_since, held_until = lane.held_until, hold_code = lane.hold_code, hold_reason = lane.hold_reason,
        rate_at = greatest(rate_at - make_interval(secs => coalesce(r.unused_for, 0)), moment + make_interval(secs => r.pause_for))
    WHERE destination = r.destination;
END $$;
