-- What a heartbeat does to lanes, for outbox.register in registrations.sql.

-- Whether a lane waits for a slot of a slower rate than this one. With no paced_by, an older
-- schema set the wait. It is then taken for a rate's if it is longer than any cooldown.
CREATE OR REPLACE FUNCTION outbox.paced_too_slowly(lane outbox.lanes, rate float8) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE WHEN lane.paced_by IS NULL THEN lane.rate_at > now() + interval '1 minute'
            ELSE lane.rate_at > now() AND lane.paced_by > 0 AND (rate = 0 OR rate > lane.paced_by) END;

-- Moves the next request of a lane that the caller has locked to one slot of this rate
-- after the last request. A cooldown stays, since the provider asked for it.
CREATE OR REPLACE FUNCTION outbox.correct_rate(name text, rate float8) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE outbox.lanes l
    SET paced_by = rate, rate_at = least(rate_at, greatest(cooldown_until,
        least(rate_at - make_interval(secs => 1 / paced_by), now()) + make_interval(secs => coalesce(1 / nullif(rate, 0), 0))))
    WHERE destination = name AND outbox.paced_too_slowly(l, rate);
END $$;

-- The same for customers' endpoints. There can be very many, so a heartbeat reads only those
-- whose work has to wait. Each half of the union has an index.
CREATE OR REPLACE FUNCTION outbox.correct_endpoints_rate(rate float8, all_of_them boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- Keeps the transaction short. Later heartbeats take the rest.
    most CONSTANT integer := 10000;
    latest timestamptz := CASE WHEN all_of_them THEN 'infinity' ELSE timestamptz '9999-01-01' END;
BEGIN
    PERFORM outbox.correct_rate(l.destination, rate)
    FROM (
        SELECT destination FROM outbox.lanes w
        WHERE starts_with(destination, 'ep_') AND failing_since IS NULL AND ready_at BETWEEN now() AND latest AND outbox.paced_too_slowly(w, rate)
        UNION ALL
        SELECT destination FROM outbox.lanes f
        WHERE starts_with(destination, 'ep_') AND failing_since IS NOT NULL AND ready_at BETWEEN now() AND latest AND outbox.paced_too_slowly(f, rate)
        LIMIT most
    ) slow, LATERAL (SELECT destination FROM outbox.lanes WHERE destination = slow.destination FOR UPDATE SKIP LOCKED) l;
END $$;

-- Brings a destination's lane in line with its registrations, and marks it as served.
-- Returns the type that the lane had, or '' if it had none or was missing.
CREATE OR REPLACE FUNCTION outbox.register_lane(mine outbox.registrations, starting boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    lane  record;
    rival text;
BEGIN
    INSERT INTO outbox.lanes (destination)
    SELECT mine.scope WHERE NOT EXISTS (SELECT FROM outbox.lanes WHERE destination = mine.scope) ON CONFLICT DO NOTHING;
    SELECT type, served_at, registered_at INTO lane FROM outbox.lanes WHERE destination = mine.scope FOR UPDATE;
    -- Asked under the lock, so that of two processes that start together, the second sees the first.
    rival := outbox.rival_type(mine.scope, mine.type);
    IF rival IS NOT NULL THEN
        RAISE object_in_use USING MESSAGE = rival;
    END IF;

    IF lane.served_at IS DISTINCT FROM lane.registered_at AND outbox.is_recent(lane.served_at) THEN
        INSERT INTO outbox.registrations (scope, process, place, seen_at)
        VALUES (mine.scope, 0, '', least(lane.served_at, now()))
        ON CONFLICT (scope, process) DO UPDATE SET seen_at = excluded.seen_at;
    END IF;

    UPDATE outbox.lanes
    SET type = mine.type, served_at = now(), registered_at = now(),
        traits = CASE WHEN NOT starting AND traits ->> 'type' = mine.type THEN traits ELSE mine.traits END,
        key_window = (SELECT min(key_window) FROM outbox.registrations r WHERE scope = mine.scope AND outbox.is_running(r)),
        retention = (SELECT max(retention) FROM outbox.registrations WHERE scope = mine.scope)
    WHERE destination = mine.scope;
    PERFORM outbox.correct_rate(mine.scope, mine.rate);

    -- A lane that was deleted has forgotten when its messages are due, and a new type must not
    -- inherit the old one's hold. This wake sees to both.
    IF (lane.type IS NULL AND EXISTS (SELECT FROM outbox.queue WHERE destination = mine.scope)) OR (starting AND lane.type <> mine.type) THEN
        INSERT INTO outbox.wake (destination) VALUES (mine.scope);
    END IF;
    RETURN coalesce(lane.type, '');
END $$;
