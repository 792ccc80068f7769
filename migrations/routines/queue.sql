CREATE OR REPLACE FUNCTION outbox.queue_inserted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    seen   integer;
BEGIN
    -- Most statements insert one row, and two plain statements start much faster
    -- than the general one. A wake too many does no harm.
    INSERT INTO outbox.wake (destination, rank, due_at)
    SELECT destination, priority, greatest(least(created_at, moment), send_after) FROM inserted LIMIT 2;
    GET DIAGNOSTICS seen = ROW_COUNT;
    IF seen < 2 THEN
        INSERT INTO outbox.queue (message_id, due_at, send_before, size, attempts, rank, watched, destination, ordering_key)
        SELECT id, greatest(least(created_at, moment), send_after), send_before,
               octet_length(payload::text), attempts, priority, state <> 'pending', destination, ordering_key
        FROM inserted WHERE state = ANY ('{pending,processing,unknown}');
        RETURN NULL;
    END IF;

    WITH added AS (
        INSERT INTO outbox.queue (message_id, due_at, send_before, size, attempts, rank, watched, destination, ordering_key)
        SELECT id, greatest(least(created_at, moment), send_after), send_before,
               octet_length(payload::text), attempts,
               -- Followers within one statement start out parked.
               CASE WHEN ordering_key IS NOT NULL AND row_number() OVER same_key > 1 THEN 4 ELSE priority END,
               state <> 'pending', destination, ordering_key
        FROM inserted
        WHERE state = ANY ('{pending,processing,unknown}')
        WINDOW same_key AS (PARTITION BY destination, ordering_key ORDER BY id)
        RETURNING destination, rank, due_at
    )
    INSERT INTO outbox.wake (destination, rank, due_at)
    SELECT destination, rank, min(due_at) FROM added WHERE rank < 4 GROUP BY destination, rank;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER queue_inserted AFTER INSERT ON outbox.messages
REFERENCING NEW TABLE AS inserted
FOR EACH STATEMENT EXECUTE FUNCTION outbox.queue_inserted();

-- Takes messages out of the queue, and lets those behind their ordering keys go on.
CREATE OR REPLACE FUNCTION outbox.dequeue(ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH gone AS (
        DELETE FROM outbox.queue WHERE message_id = ANY (ids) RETURNING destination, ordering_key
    )
    INSERT INTO outbox.wake (destination, ordering_key)
    SELECT DISTINCT destination, ordering_key FROM gone WHERE ordering_key IS NOT NULL;
END $$;

-- Gives a message a fresh place in the queue.
CREATE OR REPLACE FUNCTION outbox.requeue(m outbox.messages) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    due timestamptz := greatest(clock_timestamp(), m.send_after);
BEGIN
    PERFORM outbox.dequeue(ARRAY[m.id]);
    INSERT INTO outbox.queue (message_id, due_at, send_before, size, attempts, rank, destination, ordering_key)
    VALUES (m.id, due, m.send_before, octet_length(m.payload::text), m.attempts, m.priority, m.destination, m.ordering_key);
    INSERT INTO outbox.wake (destination, rank, due_at) VALUES (m.destination, m.priority, due);
END $$;

CREATE OR REPLACE FUNCTION outbox.queue_reopened() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF OLD.state <> ALL ('{failed,cancelled}') AND NOT (OLD.state = 'sent' AND outbox.may_repeat(OLD.destination)) THEN
        RAISE check_violation USING
            MESSAGE = format('a message that is %s cannot become pending: it could take effect twice', OLD.state),
            HINT = 'Use a new dedupe_key, or settle an unknown message with "dispatcher resolve".';
    ELSIF NEW.payload IS NULL THEN
        RAISE check_violation USING MESSAGE = 'an erased message cannot become pending';
    END IF;
    IF OLD.delivery_at IS NOT NULL THEN
        INSERT INTO outbox.journal SELECT * FROM outbox.delivery_entry(OLD.id, OLD.delivery_at, OLD.attempts, OLD.delivery_ms, OLD.delivery_status);
        UPDATE outbox.messages SET delivery_at = NULL, delivery_ms = NULL, delivery_status = NULL WHERE id = OLD.id;
    END IF;
    PERFORM outbox.requeue(NEW);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER queue_reopened AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW WHEN (NEW.state = 'pending' AND OLD.state <> 'pending')
EXECUTE FUNCTION outbox.queue_reopened();

CREATE OR REPLACE FUNCTION outbox.queue_edited() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    q       outbox.queue;
    was_due timestamptz := outbox.first_due(OLD.created_at, OLD.send_after, OLD.due_since);
BEGIN
    PERFORM outbox.check_rules(NEW);
    IF NEW.dedupe_key <> OLD.dedupe_key THEN
        RAISE check_violation USING MESSAGE = 'dedupe_key cannot change: it is what keeps the message from repeating';
    END IF;
    IF was_due <= clock_timestamp() AND was_due < outbox.first_due(NEW.created_at, NEW.send_after, NEW.due_since) THEN
        UPDATE outbox.messages SET due_since = was_due WHERE id = NEW.id;
    END IF;
    SELECT * INTO q FROM outbox.queue WHERE message_id = NEW.id FOR UPDATE;

    -- A webhook's request is its payload, so it is copied only when edited.
    IF NEW.payload::text <> OLD.payload::text AND (q.attempts > 0 AND q.tried_since IS NOT NULL OR OLD.state = 'sent')
       AND outbox.may_repeat(OLD.destination) THEN
        INSERT INTO outbox.frozen VALUES (NEW.id, convert_to(OLD.payload::text, 'UTF8')) ON CONFLICT DO NOTHING;
    END IF;
    IF q.message_id IS NULL OR NEW.state <> 'pending' THEN
        RETURN NULL;
    END IF;

    IF (NEW.destination, NEW.ordering_key) IS DISTINCT FROM (OLD.destination, OLD.ordering_key) THEN
        IF q.lease_id IS NOT NULL OR OLD.doubt_since IS NOT NULL THEN
            RAISE check_violation USING
                MESSAGE = 'destination and ordering_key cannot change while a message is in flight or in doubt';
        END IF;
        DELETE FROM outbox.frozen WHERE message_id = NEW.id AND NEW.destination <> OLD.destination;
        PERFORM outbox.requeue(NEW);
        RETURN NULL;
    END IF;

    IF q.lease_id IS NULL AND NEW.send_after IS DISTINCT FROM OLD.send_after THEN
        q.due_at := greatest(clock_timestamp(), NEW.send_after);
    END IF;
    IF q.rank BETWEEN 1 AND 3 THEN
        q.rank := NEW.priority;
    END IF;
    UPDATE outbox.queue
    SET due_at = q.due_at, rank = q.rank, send_before = NEW.send_before,
        size = greatest(size, octet_length(NEW.payload::text))
    WHERE message_id = NEW.id;
    INSERT INTO outbox.wake (destination, rank, due_at) SELECT q.destination, q.rank, q.due_at WHERE q.rank < 4;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER queue_edited
AFTER UPDATE OF dedupe_key, destination, payload, created_at, send_after, send_before, priority, ordering_key
ON outbox.messages
FOR EACH ROW WHEN (NEW.payload IS NOT NULL OR NEW.state = ANY ('{pending,processing,unknown}') OR NEW.dedupe_key <> OLD.dedupe_key)
EXECUTE FUNCTION outbox.queue_edited();

-- Stands in for foreign keys, which would cost every insert a look-up.
CREATE OR REPLACE FUNCTION outbox.queue_deleted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE outbox.queue, outbox.journal, outbox.frozen, outbox.charges;
        RETURN NULL;
    END IF;
    PERFORM outbox.dequeue(ARRAY(SELECT id FROM deleted));
    DELETE FROM outbox.journal WHERE message_id IN (SELECT id FROM deleted);
    DELETE FROM outbox.frozen WHERE message_id IN (SELECT id FROM deleted);
    DELETE FROM outbox.charges WHERE message_id IN (SELECT id FROM deleted);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER queue_deleted AFTER DELETE ON outbox.messages
REFERENCING OLD TABLE AS deleted
FOR EACH STATEMENT EXECUTE FUNCTION outbox.queue_deleted();

CREATE OR REPLACE TRIGGER queue_truncated AFTER TRUNCATE ON outbox.messages
FOR EACH STATEMENT EXECUTE FUNCTION outbox.queue_deleted();
