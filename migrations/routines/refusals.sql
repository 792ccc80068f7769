-- Runs of like refusals. Each refusal may be about its own message, but many alike, with
-- nothing accepted in between, point at the account. outbox.record_report calls these
-- with the lane locked, and writes what they return.

-- Adds refusals to a lane's run, and holds the lane if a kind reaches its limit.
CREATE OR REPLACE FUNCTION outbox.count_refusals(INOUT lane outbox.lanes, refusals outbox.reported_refusal[], moment timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    -- Keeps the lane's row small. It must be several times any refusal's trips_at.
    most_refused CONSTANT integer := 200;
    x     outbox.reported_refusal;
    entry text;
BEGIN
    FOREACH x IN ARRAY refusals LOOP
        entry := x.kind || ' ' || x.subject;
        lane.refused := array_remove(lane.refused, entry) || entry;
        lane.refused := lane.refused[greatest(cardinality(lane.refused) - most_refused, 0) + 1:];
        CONTINUE WHEN lane.held_since IS NOT NULL AND lane.refusal IS NOT NULL;
        CONTINUE WHEN (SELECT count(*) FROM unnest(lane.refused) e WHERE starts_with(e, x.kind || ' ')) < x.trips_at;

        IF lane.held_since IS NULL THEN
            lane.held_since := moment;
            lane.probes := 0;
        END IF;
        lane.held_until := greatest(lane.held_until, moment + make_interval(secs => x.hold_for));
        lane.refusal := x.kind;
        lane.hold_code := x.kind;
        lane.hold_reason := x.reason;
    END LOOP;
END $$;

-- Judges a probe that was answered, but not accepted, while refusals hold the lane.
-- Only a message that the provider did try shows that the account works again.
CREATE OR REPLACE FUNCTION outbox.judge_refused_probe(INOUT lane outbox.lanes, refusals outbox.reported_refusal[], moment timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    x outbox.reported_refusal;
BEGIN
    SELECT * INTO x FROM unnest(refusals) WHERE probe;
    IF x.declined AND x.kind <> lane.refusal THEN
        lane.held_since := NULL;
        lane.held_until := NULL;
        lane.refusal := NULL;
        lane.refused := NULL;
    ELSE
        -- A probe with no refusal, such as a look, has shown nothing. The next is due at once.
        lane.held_until := moment + make_interval(secs => coalesce(x.hold_for, 0));
    END IF;
END $$;
