-- Hints: the events that providers post. The request that brings one only stores it, so it
-- waits for no provider and no application's lock. A worker then leases it and deals with it.
--
-- A worker locks messages, then queue, then hints, and gives up on any lock within 20 ms.
-- A claim of hints locks its lane and skips locked hints.

-- A dedupe key's SHA-256, as dedupe.Hash in Go has it.
CREATE OR REPLACE FUNCTION outbox.key_hash(key text) RETURNS text
LANGUAGE sql STABLE
RETURN encode(sha256(convert_to(key, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)), 'hex');

-- The message that a provider's object may belong to, or null. The caller gives what the
-- object says of its message, and '' for the rest. No index has provider ids or hashes, since
-- one would slow every result, so each way goes by something that has one.
CREATE OR REPLACE FUNCTION outbox.find_owner(lane text, object text, key text, hash text, payer text) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    -- How many of the latest messages are read for an object that gives only its key's hash.
    most_read CONSTANT integer := 10000;
    owner bigint;
BEGIN
    IF key <> '' THEN
        -- A finished message with another object is not its owner: another outbox has used the same key.
        SELECT id INTO owner FROM outbox.messages
        WHERE dedupe_key = key AND (destination = lane AND (finished_at IS NULL OR coalesce(provider_id = object, true))) IS TRUE;
    END IF;
    IF owner IS NULL AND payer <> '' THEN
        SELECT m.id INTO owner FROM outbox.charges c, LATERAL (SELECT * FROM outbox.messages WHERE id = c.message_id OFFSET 0) m
        WHERE c.customer = payer AND m.destination = lane AND (m.provider_id = object OR outbox.key_hash(m.dedupe_key) = hash)
        LIMIT 1;
    ELSIF key = '' AND hash <> '' THEN
        SELECT id INTO owner FROM (
            SELECT m.id, m.dedupe_key, m.provider_id
            FROM outbox.queue q, LATERAL (SELECT * FROM outbox.messages WHERE id = q.message_id OFFSET 0) m
            WHERE q.destination = lane AND q.rank = 0
            UNION ALL
            SELECT id, dedupe_key, provider_id FROM outbox.messages WHERE state = 'unknown' AND (destination = lane) IS TRUE
            UNION ALL
            (SELECT id, dedupe_key, provider_id FROM outbox.messages
             WHERE destination BETWEEN lane AND lane ORDER BY destination DESC, id DESC LIMIT most_read)
        ) near
        WHERE CASE WHEN coalesce(provider_id = object, true) THEN outbox.key_hash(dedupe_key) = hash END
        LIMIT 1;
    END IF;
    RETURN CASE WHEN NOT outbox.is_copied(owner) THEN owner END;
END $$;

-- Stores an event, and returns stored, repeated or ignored. One that says whose its object
-- is, and names no message of ours, is ignored. One that does not say must be read first.
CREATE OR REPLACE FUNCTION outbox.store_hint(h outbox.hints, key text, hash text, payer text) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM outbox.check_environment();
    PERFORM outbox.commit_durably();
    IF key <> '' OR hash <> '' OR payer <> '' THEN
        h.message_id := outbox.find_owner(h.destination, h.object_id, key, hash, payer);
        IF h.message_id IS NULL THEN
            RETURN 'ignored';
        END IF;
    END IF;
    INSERT INTO outbox.hints (destination, event_id, happened_at, message_id, type, event, object_id, part_id, scope, detail)
    VALUES (h.destination, h.event_id, least(h.happened_at, clock_timestamp()), h.message_id, h.type, h.event, h.object_id, h.part_id, h.scope,
            (SELECT h.detail FROM outbox.messages WHERE id = h.message_id AND payload IS NOT NULL))
    ON CONFLICT DO NOTHING;
    RETURN CASE WHEN FOUND THEN 'stored' ELSE 'repeated' END;
END $$;

-- Leases a destination's due hints. With `reads`, each will cause a request, so a pause or a
-- hold stops them.
--
-- Only one hint about an object is leased at a time, so that an older reading of the object
-- is not recorded after a newer one. The lock on the lane makes that true across processes.
CREATE OR REPLACE FUNCTION outbox.claim_hints(lane text, reads boolean, most integer, lease interval) RETURNS SETOF outbox.hints
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '100ms' AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    h      outbox.hints;
BEGIN
    IF NOT EXISTS (SELECT FROM outbox.hints WHERE destination = lane AND forget_at IS NULL AND due_at <= moment) THEN
        RETURN;
    END IF;
    PERFORM outbox.check_environment();
    PERFORM FROM outbox.lanes
    WHERE destination = lane AND (NOT reads OR (paused_at IS NULL AND coalesce(held_until <= moment, true)))
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR h IN
        SELECT * FROM outbox.hints WHERE destination = lane AND forget_at IS NULL AND due_at <= moment
        ORDER BY due_at FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM outbox.hints WHERE object_id = h.object_id AND forget_at IS NULL AND (destination = lane AND leased_until > moment) IS TRUE);
        RETURN QUERY
        UPDATE outbox.hints SET due_at = moment + lease, leased_until = moment + lease
        WHERE destination = lane AND event_id = h.event_id RETURNING *;
        most := most - 1;
        EXIT WHEN most = 0;
    END LOOP;
END $$;

-- When a hint that is dealt with now can go. Providers repeat an event for 30 days at most.
CREATE OR REPLACE FUNCTION outbox.hint_forgotten_at(lane text) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN now() + least(outbox.retention_of(lane), interval '30 days');

CREATE OR REPLACE FUNCTION outbox.finish_hint(lane text, id text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE outbox.hints SET forget_at = outbox.hint_forgotten_at(lane), detail = NULL, error = NULL
    WHERE destination = lane AND event_id = id;
END $$;

-- Whether an open hint needs attention: it keeps failing, or no process takes it. The query
-- of Store.EventConcerns spells this out, for roles that may only read.
CREATE OR REPLACE FUNCTION outbox.is_unread(h outbox.hints) RETURNS boolean
LANGUAGE sql STABLE
RETURN least(h.failing_since, h.due_at) < now() - interval '15 minutes'
    AND NOT EXISTS (SELECT FROM outbox.lanes WHERE destination = h.destination AND paused_at IS NOT NULL);

-- Takes a hint's word that the provider accepted its message, and records its event. Returns
-- false if the message's own result must come first: a request is in flight, or is still to be made.
CREATE OR REPLACE FUNCTION outbox.believe_hint(h outbox.hints) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    m      record;
    q      outbox.queue;
BEGIN
    SELECT id, state, doubt_since, provider_id INTO m FROM outbox.messages WHERE id = h.message_id FOR NO KEY UPDATE;
    SELECT * INTO q FROM outbox.queue WHERE message_id = h.message_id FOR UPDATE;
    IF q.lease_id IS NOT NULL AND q.due_at > moment THEN
        RETURN false;
    END IF;

    -- A person who resolved it as failed was wrong, and a retry would now send it twice.
    IF m.state = 'unknown' OR (m.state = 'pending' AND m.doubt_since IS NOT NULL)
       OR (m.state <> 'sent' AND EXISTS (SELECT FROM outbox.journal WHERE message_id = m.id AND kind = 'action' AND outcome = 'resolve')) THEN
        INSERT INTO outbox.journal SELECT * FROM outbox.lost_lease_entry(m.id, q.started_at, q.attempts) WHERE q.started_at IS NOT NULL;
        INSERT INTO outbox.journal (message_id, kind, outcome, detail, provider_id)
        VALUES (m.id, 'event', 'sent', 'the event ' || h.type || ' shows that the provider accepted it', h.object_id);
        UPDATE outbox.messages
        SET state = 'sent', sent_at = moment, finished_at = moment, doubt_since = NULL, provider_id = h.object_id,
            error_code = NULL, last_error = NULL, attempts = greatest(attempts, q.attempts)
        WHERE id = m.id RETURNING id, state, doubt_since, provider_id INTO m;
        IF NOT FOUND THEN
            RAISE 'a trigger or policy on the messages skipped the update; a BEFORE UPDATE trigger must return NEW';
        END IF;
        DELETE FROM outbox.frozen WHERE message_id = m.id;
    ELSIF m.state = 'pending' THEN
        RETURN false;
    END IF;
    IF m.state = 'sent' AND coalesce(m.provider_id = h.object_id, true) AND h.event <> '' THEN
        PERFORM outbox.note_event(m.id, h.event, h.event_id, h.detail, h.happened_at);
    END IF;
    PERFORM outbox.finish_hint(h.destination, h.event_id);
    RETURN true;
END $$;

-- Brings forward the next look at a hint's message, once. A look that is under way may have
-- read the object before the event, so it does not count.
CREATE OR REPLACE FUNCTION outbox.hurry_for_hint(h outbox.hints) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    WITH hurried AS (
        UPDATE outbox.queue SET due_at = least(due_at, clock_timestamp())
        WHERE message_id = h.message_id AND NOT h.hurried AND watched AND (lease_id IS NULL OR due_at <= now()) IS TRUE
        RETURNING destination, rank, due_at
    ), woken AS (
        INSERT INTO outbox.wake (destination, rank, due_at) SELECT * FROM hurried WHERE rank < 4
    )
    UPDATE outbox.hints SET hurried = true WHERE destination = h.destination AND event_id = h.event_id AND EXISTS (SELECT FROM hurried);
END $$;
