-- Keeps outbox.queue in step with the ledger, outbox.messages.
--
-- The queue has one row for each pending, processing or unknown message. A row's rank
-- says when it is claimed:
--   0       first: it is leased, in doubt, or permitted one more send
--   1 to 3  by its priority
--   4       never: it is parked behind another message with its ordering key
-- Whoever makes a row due, or due sooner, also appends a row to outbox.wake. That is
-- how a claim learns of it (see lanes.sql).
--
-- LOCK ORDER, for all routines
--
-- There is no one order that everybody keeps, since an application may lock rows in
-- any order and for any time. So on its way to sending, the daemon skips a locked row
-- ("skip") or soon gives up on it, and tries again later. Row locks, in the order taken:
--
--   either claim        lanes (skip), queue (skip)
--   intend              messages (skip), queue (skip)
--   record_batch, in turn:
--     record_delivered  queue (5 ms), messages (5 ms)
--     record_change     messages (NOWAIT; only to write them), queue (NOWAIT)
--       follow_payment  the charge's messages and queue (NOWAIT), charges and declines (500 ms)
--     record_report     lanes in order of name (500 ms), endpoints (skip)
--   reserve_slot        one lane (wait)
--   take_follow_up_turn one charge's follow_ups in order of id (500 ms), a failed or cancelled charge (NOWAIT)
--   add_retries,
--     take_declines     declines (skip)
--   keep_leases         kept_leases (its own), queue (skip)
--   locked_among        queue (skip), messages (skip)
--   cancel_backlog,
--     expire            queue (skip), messages (skip)
--   erase_old           messages (skip), events (skip)
--   erase_old_events    events (skip)
--   register            lanes in order of name (100 ms), endpoints' lanes (skip)
--   retry, cancel,
--     resolve           queue (wait), messages (wait)
--   erase of a message  queue (wait), messages (wait), events (wait)
--   erase of an event   events (wait), then each of its messages in the same way
--   backfill            events in order of time (wait), shared
--   take_outcomes       outcomes (skip)
--   put that replaces   messages (wait), queue (wait)
--   UPDATE or DELETE
--     of a message      messages (wait), queue (wait)
--     of an endpoint    endpoints (wait), queue (skip); DELETE adds messages (skip)
--   a job's run         its row of job_runs or job_watermarks (wait), in the order that the job calls them;
--                       a claim under a lock then takes the row of a holder whose lease ran out
--
-- The rules behind that list:
--   - For a whole table, or a row that an application's trigger wants, the daemon waits 500 ms
--     at most, and its housekeeping 20 ms. That is below PostgreSQL's default deadlock_timeout
--     of 1 s. So if the daemon and an application block each other, the daemon gives up first.
--   - No routine that an application calls or fires locks a lane.
--   - A daemon that has locked a lane waits for no row but other lanes, in order of name.
--     A claim waits only where it adds a lane that someone else is adding too.
--   - Producers only insert, into messages, queue, wake and follow_ups. They wait only for
--     an uncommitted write to a message with the same dedupe key.
--   - A claim deletes a wake, or parks or unparks a row, only once it has locked the lane.
--   - Rows of frozen, charges and journal are edited only under their message's lock.
--   - Two that both wait can deadlock, such as a retry and an UPDATE of the same message.
--     PostgreSQL then rolls one back, and it can be run again.
--   - There are three advisory locks. One makes migrations and grants take turns. intend takes another,
--     for a destination that moves money, before any row (500 ms; see screening.sql). A producer
--     may take the third, and never waits for it (see ring.sql).

-- Puts new, unfinished messages in the queue, wakes their lanes, and links the follow-ups.
CREATE OR REPLACE FUNCTION outbox.queue_inserted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    seen   integer;
    rings  boolean;
BEGIN
    IF pg_sequence_last_value('outbox.listening_until') > date_part('epoch', moment) THEN
        rings := outbox.ring(pg_sequence_last_value('outbox.listening_until'));
    END IF;
    -- Most statements insert one message. For those, two plain statements start much
    -- faster than the general one below. LIMIT 2 tells one row from several, and
    -- the wakes that it writes for several are only redundant.
    INSERT INTO outbox.wake (destination, rank, due_at, message_id)
    SELECT destination, priority, greatest(least(created_at, moment), send_after), id FROM inserted LIMIT 2;
    GET DIAGNOSTICS seen = ROW_COUNT;
    IF seen < 2 THEN
        INSERT INTO outbox.queue (message_id, due_at, send_before, size, attempts, rank, watched, destination, ordering_key)
        SELECT id, greatest(least(created_at, moment), send_after), send_before,
               octet_length(payload::text), attempts, priority, state <> 'pending', destination, ordering_key
        FROM inserted WHERE state = ANY ('{pending,processing,unknown}') AND outbox.looks_like_follow_up(payload) IS NOT TRUE;
        IF FOUND OR seen = 0 THEN
            RETURN NULL;
        END IF;
    END IF;

    PERFORM outbox.read_follow_up(id, destination, payload) FROM inserted WHERE outbox.looks_like_follow_up(payload);
    WITH added AS (
        INSERT INTO outbox.queue (message_id, due_at, send_before, size, attempts, rank, watched, destination, ordering_key)
        SELECT id, greatest(least(created_at, moment), send_after), send_before, size, attempts,
               -- Of this statement's rows with one ordering key, all but the first start parked.
               CASE WHEN ordering_key IS NOT NULL AND row_number() OVER same_key > 1 THEN 4 ELSE priority END,
               state <> 'pending', destination, ordering_key
        FROM (SELECT id, created_at, send_after, send_before, octet_length(payload::text) AS size, attempts, priority, state, destination, ordering_key
              FROM inserted WHERE state = ANY ('{pending,processing,unknown}')
              OFFSET 0) unfinished -- OFFSET 0 keeps the payloads out of the window's sort.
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

-- Replaces a message's queue row, which forgets its lease and its backoff.
CREATE OR REPLACE FUNCTION outbox.requeue(m outbox.messages) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    due timestamptz := greatest(clock_timestamp(), m.send_after);
BEGIN
    PERFORM outbox.dequeue(ARRAY[m.id]);
    INSERT INTO outbox.queue (message_id, due_at, send_before, size, attempts, rank, destination, ordering_key)
    VALUES (m.id, due, m.send_before, coalesce(octet_length(m.payload::text), 0), m.attempts, m.priority, m.destination, m.ordering_key);
    INSERT INTO outbox.wake (destination, rank, due_at) VALUES (m.destination, m.priority, due);
END $$;

-- Queues a finished message that was made pending again, unless it could take effect twice.
CREATE OR REPLACE FUNCTION outbox.queue_reopened() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF OLD.state <> ALL ('{failed,cancelled}') AND NOT (OLD.state = 'sent' AND outbox.may_replay(OLD.destination, OLD.provider_id, OLD.delivery_at, OLD.sent_at)) THEN
        RAISE check_violation USING
            MESSAGE = format('a message that is %s cannot become pending: it could take effect twice', OLD.state),
            HINT = 'Use a new dedupe_key, or settle an unknown message with "dispatcher resolve".';
    ELSIF outbox.is_copied(OLD.id) THEN
        RAISE check_violation USING
            MESSAGE = 'a message that came with a copy of the database cannot become pending', HINT = 'Use a new dedupe_key.';
    ELSIF NEW.payload IS NULL THEN
        RAISE check_violation USING MESSAGE = 'an erased message cannot become pending';
    END IF;
    -- The next delivery will overwrite the delivery columns, so this one moves to the journal.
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

-- Follows a message into any state but pending. The daemon's routines would not need
-- it, but the schema's owner may set a state by hand.
--
-- Finishing a message ends its lease and its turn at once. The reply to a request
-- that was in flight is then late, and changes no state.
CREATE OR REPLACE FUNCTION outbox.queue_moved() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF NEW.state <> ALL ('{processing,unknown}') THEN
        PERFORM outbox.dequeue(ARRAY[NEW.id]);
        IF NEW.state = ANY ('{failed,cancelled}') THEN
            -- It may be corrected and retried.
            DELETE FROM outbox.frozen WHERE message_id = NEW.id;
        END IF;
        RETURN NULL;
    END IF;

    IF OLD.state <> ALL ('{pending,processing,unknown}') THEN
        PERFORM outbox.check_rules(NEW);
        PERFORM outbox.requeue(NEW);
    END IF;
    UPDATE outbox.queue SET watched = true WHERE message_id = NEW.id AND NOT watched;
    RETURN NULL;
END $$;

-- Two routines finish messages by the thousand, and take them out of the queue themselves.
-- Leaving their rows out saves a call for each: outbox.record_delivered sets delivery_at,
-- and outbox.cancel_backlog sets the code endpoint_removed.
CREATE OR REPLACE TRIGGER queue_moved AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW
WHEN (NEW.delivery_at IS NOT DISTINCT FROM OLD.delivery_at AND NEW.state <> OLD.state AND NEW.state <> 'pending'
      AND (NEW.state <> 'cancelled' OR NEW.error_code IS DISTINCT FROM 'endpoint_removed'))
EXECUTE FUNCTION outbox.queue_moved();

-- Fills in what a state that was set by hand leaves out. Retention counts from finished_at,
-- and a finished message that is made processing or unknown is in doubt. It has its
-- caller's rights, since its update fires the application's triggers.
CREATE OR REPLACE FUNCTION outbox.complete_state() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.state = ANY ('{processing,unknown}') THEN
        UPDATE outbox.messages SET finished_at = NULL, doubt_since = coalesce(doubt_since, created_at) WHERE id = NEW.id;
    ELSE
        UPDATE outbox.messages SET finished_at = clock_timestamp() WHERE id = NEW.id;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER complete_state AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW WHEN (CASE WHEN NEW.state = ANY ('{processing,unknown}') THEN OLD.state <> ALL ('{pending,processing,unknown}')
                        ELSE NEW.finished_at IS NULL AND NEW.state <> 'pending' AND NEW.state <> OLD.state END)
EXECUTE FUNCTION outbox.complete_state();

-- Checks an edit to a message, and carries it over to its queue row.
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
    -- Postponing a message that was due already must not restart its key window.
    IF was_due <= clock_timestamp() AND was_due < outbox.first_due(NEW.created_at, NEW.send_after, NEW.due_since) THEN
        UPDATE outbox.messages SET due_since = was_due WHERE id = NEW.id;
    END IF;
    SELECT * INTO q FROM outbox.queue WHERE message_id = NEW.id FOR UPDATE;

    -- A retry must send what the first attempt sent. A message that may repeat is sent
    -- straight from its payload, so its request is frozen only here, when that is edited.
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

-- Removes what belongs to deleted messages. Foreign keys would do the same, but
-- would make every insert into those tables read the ledger.
CREATE OR REPLACE FUNCTION outbox.queue_deleted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    waiting text[]; -- the charges whose schedules may have waited for a deleted follow-up to end
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE outbox.queue, outbox.journal, outbox.frozen, outbox.charges, outbox.follow_ups, outbox.declines, outbox.refunds;
        RETURN NULL;
    END IF;
    PERFORM outbox.dequeue(ARRAY(SELECT id FROM deleted));
    DELETE FROM outbox.journal WHERE message_id IN (SELECT id FROM deleted);
    DELETE FROM outbox.frozen WHERE message_id IN (SELECT id FROM deleted);
    DELETE FROM outbox.charges WHERE message_id IN (SELECT id FROM deleted);
    waiting := ARRAY(SELECT charge_key FROM outbox.follow_ups
                     WHERE message_id IN (SELECT id FROM deleted WHERE state = ANY ('{pending,processing,unknown}')));
    DELETE FROM outbox.follow_ups WHERE message_id IN (SELECT id FROM deleted);
    DELETE FROM outbox.declines WHERE charge_id IN (SELECT id FROM deleted);
    DELETE FROM outbox.refunds WHERE charge_id IN (SELECT id FROM deleted);
    PERFORM outbox.plan_retry(id) FROM outbox.messages WHERE dedupe_key = ANY (waiting);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER queue_deleted AFTER DELETE ON outbox.messages
REFERENCING OLD TABLE AS deleted
FOR EACH STATEMENT EXECUTE FUNCTION outbox.queue_deleted();

CREATE OR REPLACE TRIGGER queue_truncated AFTER TRUNCATE ON outbox.messages
FOR EACH STATEMENT EXECUTE FUNCTION outbox.queue_deleted();
