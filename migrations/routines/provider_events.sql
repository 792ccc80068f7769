-- What became of a message after its provider accepted it: a bounce, a dispute, a refund.
-- These events change no state. hints.sql has the way by which most of them arrive.

-- Records an event about a message and announces it, unless it is there already, and returns
-- whether it was new. `object_id` tells two events of one name apart, such as two refunds.
CREATE OR REPLACE FUNCTION outbox.note_event(message_id bigint, event text, object_id text, detail jsonb, at timestamptz DEFAULT NULL)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    m outbox.messages;
BEGIN
    -- The lock keeps an erasure from missing the detail, and puts the message's events in order.
    SELECT * INTO m FROM outbox.messages WHERE id = message_id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO outbox.message_events
    VALUES (m.id, event, object_id, coalesce(at, clock_timestamp()), event = ANY ('{email.failed,refund.failed}'),
            CASE WHEN m.payload IS NOT NULL THEN detail END)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM outbox.announce(m, event);
    RETURN true;
END $$;

CREATE OR REPLACE VIEW outbox.provider_events AS
SELECT m.dedupe_key, e.event, e.at, e.detail
FROM outbox.message_events e
JOIN outbox.messages m ON m.id = e.message_id;

-- Records that a person has dealt with these messages' failures, and returns the ids of those
-- that had any. It also gives up on their hints that need attention.
CREATE OR REPLACE FUNCTION outbox.acknowledge_events(ids bigint[], reason text, actor text) RETURNS SETOF bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    WITH attended AS (
        UPDATE outbox.message_events SET needs_attention = false WHERE message_id = ANY (ids) AND needs_attention
        RETURNING message_id
    ), dropped AS (
        UPDATE outbox.hints h SET forget_at = outbox.hint_forgotten_at(destination), detail = NULL, error = NULL
        WHERE message_id = ANY (ids) AND forget_at IS NULL AND outbox.is_unread(h)
        RETURNING message_id
    )
    INSERT INTO outbox.journal (message_id, kind, outcome, detail, actor)
    SELECT message_id, 'action', 'acknowledge', reason, coalesce(actor, session_user)
    FROM (SELECT * FROM attended UNION SELECT * FROM dropped) changed
    RETURNING message_id;
END $$;

-- Removes the events of deleted messages. A hint that is dealt with holds no content, and goes by age.
CREATE OR REPLACE FUNCTION outbox.events_deleted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE outbox.hints, outbox.message_events;
        RETURN NULL;
    END IF;
    DELETE FROM outbox.hints WHERE message_id IN (SELECT id FROM deleted) AND forget_at IS NULL;
    DELETE FROM outbox.message_events WHERE message_id IN (SELECT id FROM deleted);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER events_deleted AFTER DELETE ON outbox.messages
REFERENCING OLD TABLE AS deleted
FOR EACH STATEMENT EXECUTE FUNCTION outbox.events_deleted();

CREATE OR REPLACE TRIGGER events_truncated AFTER TRUNCATE ON outbox.messages
FOR EACH STATEMENT EXECUTE FUNCTION outbox.events_deleted();
