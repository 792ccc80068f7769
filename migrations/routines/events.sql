-- Events. Inserting one adds a message for each endpoint that wants it, in the
-- producer's own transaction.

-- Checks a new event. Its key is shorter than a message's, because the keys of its
-- messages add # and an endpoint's id.
CREATE OR REPLACE FUNCTION outbox.check_event() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- The data must leave room in its messages for the event's type and time.
    envelope_bytes CONSTANT integer := 2048;
    fault text := coalesce(
        'dedupe_key ' || outbox.key_fault(NEW.dedupe_key, 200),
        'type ' || outbox.key_fault(NEW.type, 255),
        CASE
            WHEN NEW.data IS NULL THEN 'data must not be null; use ''{}'' for none'
            WHEN octet_length(NEW.data::text) > outbox.max_payload_bytes() - envelope_bytes
                THEN format('data must be at most %s MiB less %s KiB (%s bytes)',
                            outbox.max_payload_bytes() >> 20, envelope_bytes >> 10, outbox.max_payload_bytes() - envelope_bytes)
            WHEN length(NEW.tenant) > 255 THEN 'tenant must be at most 255 characters long'
            WHEN length(NEW.ordering_key) > 255 THEN 'ordering_key must be at most 255 characters long'
        END);
BEGIN
    IF fault IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = 'event ' || fault;
    END IF;
    NEW.created_at := coalesce(NEW.created_at, clock_timestamp());
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER check_event BEFORE INSERT ON outbox.events
FOR EACH ROW EXECUTE FUNCTION outbox.check_event();

CREATE OR REPLACE FUNCTION outbox.iso_time(moment timestamptz) RETURNS text
LANGUAGE sql STABLE
RETURN to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"');

-- Adds the messages of new events. Each payload is put together as text, so that the
-- receiver gets the data byte for byte as the producer wrote it.
CREATE OR REPLACE FUNCTION outbox.fan_out() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key, traceparent)
    SELECT e.dedupe_key || '#' || p.id, p.id,
           concat('{"type":', to_json(e.type),
                  ',"timestamp":"', outbox.iso_time(e.created_at),
                  '","data":', e.data, '}')::json,
           e.ordering_key, e.traceparent
    FROM inserted e
    CROSS JOIN LATERAL (
        SELECT id, event_types, disabled_at FROM outbox.endpoints WHERE tenant = e.tenant
        UNION ALL
        SELECT id, event_types, disabled_at FROM outbox.endpoints WHERE tenant IS NULL AND e.tenant IS NULL
        -- Stops the planner from turning this join round. The messages then get their ids
        -- in the order of their events, which ordering keys rely on.
        OFFSET 0
    ) p
    WHERE p.disabled_at IS NULL AND (p.event_types IS NULL OR e.type = ANY (p.event_types))
    ON CONFLICT (dedupe_key) DO NOTHING;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER fan_out AFTER INSERT ON outbox.events
REFERENCING NEW TABLE AS inserted
FOR EACH STATEMENT EXECUTE FUNCTION outbox.fan_out();
