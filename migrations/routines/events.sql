CREATE OR REPLACE FUNCTION outbox.check_event() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fault text := coalesce(
        'dedupe_key ' || outbox.key_fault(NEW.dedupe_key, 200),
        'type ' || outbox.key_fault(NEW.type, 255),
        CASE
            WHEN NEW.data IS NULL THEN 'data must not be null; use ''{}'' for none'
            -- The rest of a message's 10 MiB is for the type and the time.
            WHEN octet_length(NEW.data::text) > 10483712 THEN 'data must be at most 10 MiB less 2 KiB (10483712 bytes)'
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

-- The body is built as text, so that the data's bytes survive.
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
        -- Keeps the events as the outer loop, and so their messages in insert order.
        OFFSET 0
    ) p
    WHERE p.disabled_at IS NULL AND (p.event_types IS NULL OR e.type = ANY (p.event_types))
    ON CONFLICT (dedupe_key) DO NOTHING;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER fan_out AFTER INSERT ON outbox.events
REFERENCING NEW TABLE AS inserted
FOR EACH STATEMENT EXECUTE FUNCTION outbox.fan_out();
