-- Adding a message, and the rules for a row of outbox.messages. That table is the
-- ledger: it has one row per dedupe key, which the dispatcher never deletes.

-- When a message first became due. due_since remembers that time if an edit has
-- moved send_after later, so that an edit cannot open a key window again.
CREATE OR REPLACE FUNCTION outbox.first_due(created_at timestamptz, send_after timestamptz, due_since timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE
RETURN least(greatest(created_at, send_after), due_since);

-- Why a text cannot serve as a key, or null if it can.
CREATE OR REPLACE FUNCTION outbox.key_fault(key text, longest integer) RETURNS text
LANGUAGE sql STABLE
RETURN CASE
    WHEN key IS NULL OR length(key) NOT BETWEEN 1 AND longest
        THEN 'must be 1 to ' || longest::text || ' characters long'
    WHEN key ~ '[\x01-\x1f\x7f]' THEN 'must not hold control characters'
    -- Some encodings have letters at these codes, so the test is made in UTF-8, which SQL_ASCII is taken to hold.
    WHEN key ~ '[\x80-\x9f]'
         AND encode(convert_to(key, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END), 'hex') ~ '^(..)*c2[89]'
        THEN 'must not hold control characters'
    WHEN key <> btrim(key) THEN 'must not start or end with a space'
END;

-- Refuses a row that breaks a rule. These are not CHECK constraints, because a
-- constraint's error would copy the payload into the server's log.
CREATE OR REPLACE FUNCTION outbox.check_rules(m outbox.messages) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    fault text := coalesce(
        'dedupe_key ' || outbox.key_fault(m.dedupe_key, 255),
        'destination ' || outbox.key_fault(m.destination, 255),
        CASE
            WHEN length(m.ordering_key) NOT BETWEEN 1 AND 255 THEN 'ordering_key must be 1 to 255 characters long, or null'
            WHEN m.priority NOT BETWEEN 1 AND 3 THEN 'priority must be 1 (urgent), 2 (normal) or 3 (bulk)'
            WHEN (m.state = 'sent') <> (m.sent_at IS NOT NULL) THEN 'sent_at must be set in the state sent, and only there'
            WHEN m.payload IS NULL AND m.state = 'pending' THEN 'payload must not be null'
            WHEN octet_length(m.payload::text) > outbox.max_payload_bytes()
                THEN format('payload must be at most %s MiB (%s bytes)', outbox.max_payload_bytes() >> 20, outbox.max_payload_bytes())
        END);
BEGIN
    IF fault IS NULL AND m.payload IS NULL AND m.state = ANY ('{processing,unknown}') THEN
        -- An erased charge can follow its intent back to processing. Its looks then use a stored request.
        fault := (SELECT 'payload must not be null' WHERE NOT EXISTS (SELECT FROM outbox.frozen WHERE message_id = m.id));
    END IF;
    IF fault IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = fault;
    END IF;
END $$;

-- Checks a new message, and fills in what its producer left null.
CREATE OR REPLACE FUNCTION outbox.check_message() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A short cut for the ordinary row, which is valid and needs nothing filled in.
    -- PL/pgSQL sets up each expression anew in every transaction that reaches it, so
    -- this one test is cheaper for producers than the steps below.
    IF NEW.dedupe_key ~ '^[!-~]+$' AND NEW.destination ~ '^[!-~]+$'
       AND greatest(octet_length(NEW.dedupe_key), octet_length(NEW.destination), octet_length(NEW.traceparent)) <= 255
       AND NEW.priority BETWEEN 1 AND 3 AND NEW.state = 'pending' AND NEW.sent_at IS NULL
       AND NEW.ordering_key IS NULL AND NEW.created_at IS NOT NULL
       AND octet_length(NEW.payload::text) <= outbox.max_payload_bytes() THEN
        RETURN NEW;
    END IF;

    NEW.priority := coalesce(NEW.priority, 2);
    NEW.created_at := coalesce(NEW.created_at, clock_timestamp());
    NEW.ordering_key := nullif(NEW.ordering_key, '');
    PERFORM outbox.check_rules(NEW);
    -- A trace header that is too long to be real is no reason to refuse the message.
    IF length(NEW.traceparent) > 512 THEN
        NEW.traceparent := NULL;
    END IF;
    -- Rows imported from an older outbox may arrive in any state.
    IF NEW.state = ANY ('{processing,unknown}') THEN
        NEW.doubt_since := coalesce(NEW.doubt_since, NEW.created_at);
    ELSIF NEW.state <> 'pending' THEN
        NEW.finished_at := coalesce(NEW.finished_at, NEW.sent_at, NEW.created_at);
    END IF;
    RETURN NEW;
END $$;

-- Updates are checked after the fact, by queue_edited and check_state. With any
-- BEFORE UPDATE trigger, PostgreSQL would lock a row once more for each result.
CREATE OR REPLACE TRIGGER check_message BEFORE INSERT ON outbox.messages
FOR EACH ROW EXECUTE FUNCTION outbox.check_message();

CREATE OR REPLACE FUNCTION outbox.check_state() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.check_rules(NEW);
    RETURN NULL;
END $$;

-- Refuses an update that leaves state and sent_at at odds. A CHECK constraint would
-- do the same, but PostgreSQL would prepare it again for every insert.
CREATE OR REPLACE TRIGGER check_state AFTER UPDATE OF state, sent_at ON outbox.messages
FOR EACH ROW WHEN ((NEW.state = 'sent') <> (NEW.sent_at IS NOT NULL))
EXECUTE FUNCTION outbox.check_state();

-- Adds a message unless its key exists, and returns whether it did. The payload
-- may be a literal, a bound parameter, text, json or jsonb.
CREATE OR REPLACE FUNCTION outbox.enqueue(
    dedupe_key   text,
    destination  text,
    payload      anycompatible,
    send_after   timestamptz DEFAULT NULL,
    send_before  timestamptz DEFAULT NULL,
    priority     integer DEFAULT NULL,
    ordering_key text DEFAULT NULL,
    traceparent  text DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO outbox.messages
        (dedupe_key, destination, payload, send_after, send_before, priority, ordering_key, traceparent)
    VALUES
        (dedupe_key, destination, payload::text::json, send_after, send_before, priority, ordering_key, traceparent)
    ON CONFLICT ON CONSTRAINT messages_dedupe_key_key DO NOTHING;
    RETURN FOUND;
END $$;
