-- The ledger: one row per dedupe key, and what is known about it. The dispatcher never deletes one.

-- A domain's check is prepared once a session, and a table's for every statement.
CREATE DOMAIN outbox.message_state AS text
CHECK (VALUE = ANY ('{pending,processing,sent,declined,failed,unknown,cancelled}'));

CREATE TABLE outbox.messages (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY WITH (fillfactor = 48),
    created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    send_after      timestamptz,
    send_before     timestamptz,
    sent_at         timestamptz,
    finished_at     timestamptz,
    -- Set before the first request for an email or a charge, and cleared only
    -- by an answer that rules its effect in or out.
    doubt_since     timestamptz,
    -- When it first became due, if an edit has since moved that later. A charge's
    -- key window must not open again.
    due_since       timestamptz,
    priority        integer NOT NULL DEFAULT 2,
    attempts        integer NOT NULL DEFAULT 0,
    -- The attempt that delivered a webhook. Most need no other, and then cost the journal nothing.
    delivery_at     timestamptz,
    delivery_ms     integer,
    delivery_status smallint,
    state           outbox.message_state NOT NULL DEFAULT 'pending',
    dedupe_key      text COLLATE "C" NOT NULL UNIQUE WITH (fillfactor = 48),
    destination     text COLLATE "C" NOT NULL,
    ordering_key    text COLLATE "C",
    traceparent     text,
    provider_id     text,
    error_code      text,
    last_error      text,
    -- json rather than jsonb, so that the bytes survive. Null once erased.
    payload         json,

    CONSTRAINT doubt_is_never_no_effect CHECK (doubt_since IS NULL OR state <> ALL ('{failed,cancelled}'))
);

CREATE FUNCTION outbox.first_due(created_at timestamptz, send_after timestamptz, due_since timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE
RETURN least(greatest(created_at, send_after), due_since);

-- A result adds a second entry to each full index. The fill factors leave room
-- for it, so that draining a backlog splits no pages.
CREATE INDEX messages_by_destination ON outbox.messages (destination, id) WITH (fillfactor = 48);
CREATE INDEX messages_by_age ON outbox.messages (created_at) WITH (fillfactor = 48);
CREATE INDEX messages_not_sent ON outbox.messages (state, id) INCLUDE (destination) WHERE state <> ALL ('{pending,sent}');

-- Every look, operator's action and request, but for the one in messages.delivery_at.
CREATE TABLE outbox.journal (
    message_id  bigint NOT NULL,
    at          timestamptz NOT NULL DEFAULT clock_timestamp(),
    attempt     integer,
    duration_ms integer,
    http_status smallint,
    -- Heard by a worker that had lost its lease: evidence, not a result.
    late        boolean NOT NULL DEFAULT false,
    kind        text NOT NULL, -- attempt, look or action
    outcome     text NOT NULL,
    error_code  text,
    detail      text,
    reply       text,
    provider_id text,
    actor       text
);

CREATE INDEX journal_by_message ON outbox.journal (message_id);

-- The journal's entry for the attempt that delivered a webhook.
CREATE FUNCTION outbox.delivery_entry(id bigint, started_at timestamptz, attempt integer, duration_ms integer, status smallint)
RETURNS outbox.journal
LANGUAGE sql IMMUTABLE
RETURN ROW(id, started_at, attempt, duration_ms, status, false, 'attempt', 'sent', NULL, NULL, NULL, NULL, NULL)::outbox.journal;

-- What a retry sends, once a request may have reached the other side.
CREATE TABLE outbox.frozen (
    message_id bigint PRIMARY KEY,
    request    bytea NOT NULL
);

-- What an audit needs of a charge after its payload is erased.
CREATE TABLE outbox.charges (
    message_id bigint PRIMARY KEY,
    amount     bigint NOT NULL,
    currency   text NOT NULL,
    customer   text NOT NULL,
    account    text NOT NULL
);

CREATE INDEX charges_by_customer ON outbox.charges (customer);

-- Why a text cannot serve as a key, or null if it can.
CREATE FUNCTION outbox.key_fault(key text, longest integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN key IS NULL OR length(key) NOT BETWEEN 1 AND longest
        THEN 'must be 1 to ' || longest::text || ' characters long'
    WHEN key ~ '[\x01-\x1f\x7f-\x9f]' THEN 'must not hold control characters'
    WHEN key <> btrim(key) THEN 'must not start or end with a space'
END;

-- Refuses a row that breaks a rule. Unlike a constraint's, the error names the
-- rule, and does not copy the row's payload into the server's log.
CREATE FUNCTION outbox.check_rules(m outbox.messages) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    fault text := coalesce(
        'dedupe_key ' || outbox.key_fault(m.dedupe_key, 255),
        'destination ' || outbox.key_fault(m.destination, 255),
        CASE
            WHEN length(m.ordering_key) NOT BETWEEN 1 AND 255 THEN 'ordering_key must be 1 to 255 characters long, or null'
            WHEN m.priority NOT BETWEEN 1 AND 3 THEN 'priority must be 1 (urgent), 2 (normal) or 3 (bulk)'
            WHEN (m.state = 'sent') <> (m.sent_at IS NOT NULL) THEN 'sent_at must be set in the state sent, and only there'
            WHEN m.payload IS NULL AND m.state = ANY ('{pending,processing,unknown}') THEN 'payload must not be null'
            WHEN octet_length(m.payload::text) > 10485760 THEN 'payload must be at most 10 MiB (10485760 bytes)'
        END);
BEGIN
    IF fault IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = fault;
    END IF;
END $$;

CREATE FUNCTION outbox.check_message() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Each transaction pays to set up each expression that it reaches, so the
    -- ordinary row gets by with one.
    IF NEW.dedupe_key ~ '^[!-~]+$' AND NEW.destination ~ '^[!-~]+$'
       AND greatest(octet_length(NEW.dedupe_key), octet_length(NEW.destination), octet_length(NEW.traceparent)) <= 255
       AND NEW.priority BETWEEN 1 AND 3 AND NEW.state = 'pending' AND NEW.sent_at IS NULL
       AND NEW.ordering_key IS NULL AND NEW.created_at IS NOT NULL AND octet_length(NEW.payload::text) <= 10485760 THEN
        RETURN NEW;
    END IF;

    NEW.priority := coalesce(NEW.priority, 2);
    NEW.created_at := coalesce(NEW.created_at, clock_timestamp());
    NEW.ordering_key := nullif(NEW.ordering_key, '');
    PERFORM outbox.check_rules(NEW);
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

-- Edits are checked afterwards, by queue_edited: any BEFORE UPDATE trigger would
-- make every result lock its row once more.
CREATE TRIGGER check_message BEFORE INSERT ON outbox.messages
FOR EACH ROW EXECUTE FUNCTION outbox.check_message();

-- Adds a message unless its key exists, and returns whether it did. The payload
-- may be a literal, a bound parameter, text, json or jsonb.
CREATE FUNCTION outbox.enqueue(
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
