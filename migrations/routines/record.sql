-- Recording results, which ends their leases. A result counts only if its lease id is
-- still the one in the queue row; otherwise it is "late", and is kept only as evidence.
-- A batch is one call of outbox.record_batch, so a process that stalls or loses its
-- connection leaves no row locked.

-- Keeps what a worker heard after it lost its lease. It alters no result. But a reply
-- with an id or a warning withdraws any permit, and makes the next worker more careful.
CREATE OR REPLACE FUNCTION outbox.record_late(entry outbox.journal, warning text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- A process that never heard its commit succeed writes the batch again, and then
    -- finds its leases gone. An attempt that is already recorded is not late.
    -- A deleted message gets no history, or the next one with its id would inherit that.
    IF entry.kind IS DISTINCT FROM 'attempt' OR EXISTS (
        SELECT FROM outbox.journal WHERE message_id = entry.message_id AND at = entry.at AND duration_ms IS NOT NULL
    ) OR NOT EXISTS (SELECT FROM outbox.messages WHERE id = entry.message_id AND delivery_at IS DISTINCT FROM entry.at) THEN
        RETURN;
    END IF;
    entry.late := true;
    INSERT INTO outbox.journal SELECT entry.*;
    IF warning IS NOT NULL OR entry.provider_id IS NOT NULL THEN
        UPDATE outbox.queue
        SET caution = coalesce(caution, warning, 'late_reply'), heard_id = coalesce(heard_id, entry.provider_id), permit_until = NULL
        WHERE message_id = entry.message_id;
    END IF;
END $$;

-- Applies one change: the message is finished, or goes back in the queue for later.
-- Returns false, and writes nothing, if the lease was lost.
CREATE OR REPLACE FUNCTION outbox.record_change(c outbox.change) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    entry  outbox.journal := c.entry;
    q      outbox.queue;
    m      record;
BEGIN
    entry.message_id := c.message_id;
    entry.late := false;
    -- Fails at once if an application has locked a row to be written. The process then writes
    -- the rest of its batch without this change, and tries this one again later.
    PERFORM FROM outbox.messages
    WHERE c.state IS NOT NULL AND id = c.message_id
      AND EXISTS (SELECT FROM outbox.queue WHERE message_id = c.message_id AND lease_id = c.lease_id)
    FOR NO KEY UPDATE NOWAIT;
    SELECT * INTO q FROM outbox.queue WHERE message_id = c.message_id AND lease_id = c.lease_id FOR UPDATE NOWAIT;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    INSERT INTO outbox.journal SELECT entry.* WHERE entry.kind IS NOT NULL;
    -- The charge moves first, so that the end of its follow-up plans from the new state.
    IF c.sighting IS NOT NULL THEN
        PERFORM outbox.follow_payment(outbox.charge_followed(c.message_id), c.sighting);
    END IF;
    IF c.state IS NOT NULL THEN
        UPDATE outbox.messages
        SET state = c.state, attempts = c.attempts, doubt_since = c.doubt_since,
            sent_at = CASE WHEN c.state = 'sent' THEN moment END,
            finished_at = CASE WHEN c.state <> ALL ('{pending,processing,unknown}') THEN moment END,
            provider_id = coalesce(c.provider_id, provider_id),
            error_code = nullif(coalesce(c.error_code, error_code), ''),
            last_error = CASE WHEN c.error_code IS NULL THEN last_error ELSE nullif(c.last_error, '') END
        -- If the schema's owner has made the message processing or unknown meanwhile, it cannot be pending again.
        WHERE id = c.message_id AND (state = 'pending' OR (state = ANY ('{processing,unknown}') AND c.state <> 'pending'))
        RETURNING state, priority, doubt_since INTO m;
    END IF;
    IF c.state IS NULL OR NOT FOUND THEN
        SELECT state, priority, doubt_since INTO m FROM outbox.messages
        WHERE id = c.message_id AND state = ANY ('{pending,processing,unknown}');
        IF c.state <> 'pending' AND m.state <> c.state THEN
            RAISE 'a trigger or policy on the messages skipped the update; a BEFORE UPDATE trigger must return NEW';
        END IF;
    END IF;

    IF c.request IS NOT NULL OR (c.charge).amount IS NOT NULL THEN
        PERFORM outbox.freeze(c.message_id, decode(c.request, 'base64'), c.charge);
    END IF;
    IF c.thaw THEN
        DELETE FROM outbox.frozen WHERE message_id = c.message_id;
    END IF;
    IF m.state IS NULL AND row_security_active('outbox.messages'::regclass)
       AND NOT EXISTS (SELECT FROM outbox.messages WHERE id = c.message_id) THEN
        RAISE 'row-level security hides the message from this role; give the role a policy for all rows of the messages';
    END IF;
    -- The message is finished: by this change or, if m is null, by an edit that fired no triggers.
    IF m.state IS NULL OR m.state <> ALL ('{pending,processing,unknown}') THEN
        -- The trigger queue_moved has usually done this, and asking is much cheaper than doing it again.
        IF EXISTS (SELECT FROM outbox.queue WHERE message_id = c.message_id) THEN
            PERFORM outbox.dequeue(ARRAY[c.message_id]);
        END IF;
        RETURN true;
    END IF;

    -- What it waits for may have ended during its lease, when nothing could hurry it.
    IF c.waiting THEN
        c.due_at := CASE WHEN outbox.follow_up_waits_for(c.message_id) IS NULL THEN moment ELSE c.due_at END;
    END IF;
    UPDATE outbox.queue
    SET lease_id = NULL, started_at = NULL, attempts = c.attempts, waits = c.waits,
        lost_leases = CASE WHEN entry.kind IS NULL THEN lost_leases ELSE 0 END,
        due_at = coalesce(c.due_at, 'infinity'), tried_since = CASE WHEN c.waiting IS NOT TRUE THEN tried_since END,
        -- Two kinds go ahead of the backlog. One in doubt must settle while the provider
        -- still knows its key, and a permit must be used before it lapses. A forgotten batch has no key.
        rank = CASE WHEN m.state = 'pending' AND (m.doubt_since IS NOT NULL OR c.permit_until IS NOT NULL)
                         AND caution IS DISTINCT FROM 'batch_forgotten' THEN 0 ELSE m.priority END,
        watched = m.state <> 'pending',
        doubt_until = c.doubt_until, permit_until = c.permit_until,
        -- Only one caution ever ends.
        caution = coalesce(c.caution, CASE WHEN m.doubt_since IS NULL THEN nullif(caution, 'batch_over_quota') ELSE caution END)
    WHERE message_id = c.message_id
    RETURNING * INTO q;
    INSERT INTO outbox.wake (destination, rank, due_at) VALUES (q.destination, q.rank, q.due_at);
    RETURN true;
END $$;

-- The common case, in a few statements for the whole batch: messages that may repeat,
-- and that their receivers accepted. Returns the ids whose leases were lost, and writes
-- nothing for those.
--
-- The arrays run in parallel, and are sorted by id. If an id is there twice, its later
-- claim comes last, and only that one can count.
--
-- UPDATE and DELETE have no NOWAIT, and locking the rows beforehand would write each
-- twice. The tiny lock_timeout has the same effect.
CREATE OR REPLACE FUNCTION outbox.record_delivered(
    ids bigint[], tokens bigint[], tries integer[], starts timestamptz[], durations integer[], statuses smallint[]
) RETURNS bigint[]
LANGUAGE plpgsql SET lock_timeout = '5ms' AS $$
DECLARE
    moment  timestamptz := clock_timestamp();
    done    bigint[];
    written integer;
    lost    bigint[] := '{}';
BEGIN
    -- width_bucket(id, ids) is a binary search for the id's last position in the arrays.
    -- It stands in for a join, which could scan a whole table for each result if it was
    -- planned while that table was tiny.
    WITH gone AS (
        DELETE FROM outbox.queue WHERE message_id = ANY (ids) AND lease_id = tokens[width_bucket(message_id, ids)]
        RETURNING message_id, destination, ordering_key
    ), turns AS (
        INSERT INTO outbox.wake (destination, ordering_key)
        SELECT destination, ordering_key FROM gone WHERE ordering_key IS NOT NULL
    )
    SELECT coalesce(array_agg(message_id), '{}') INTO done FROM gone;

    UPDATE outbox.messages
    SET state = 'sent', sent_at = moment, finished_at = moment, error_code = NULL, last_error = NULL,
        attempts = tries[width_bucket(id, ids)], delivery_at = starts[width_bucket(id, ids)],
        delivery_ms = durations[width_bucket(id, ids)], delivery_status = statuses[width_bucket(id, ids)]
    WHERE id = ANY (done);
    GET DIAGNOSTICS written = ROW_COUNT;
    IF written < cardinality(done) AND EXISTS (SELECT FROM outbox.messages WHERE id = ANY (done) AND state <> 'sent') THEN
        RAISE 'a trigger or policy on the messages skipped the update; a BEFORE UPDATE trigger must return NEW';
    END IF;

    -- The trigger notify_changed leaves these rows out, so that a batch asks this only once.
    IF EXISTS (SELECT FROM outbox.notify_rules WHERE event = 'message.sent') THEN
        PERFORM outbox.notify_about(m) FROM outbox.messages m WHERE id = ANY (done);
    END IF;
    IF cardinality(done) < cardinality(ids) THEN
        FOR i IN 1 .. cardinality(ids) LOOP
            CONTINUE WHEN ids[i] = ANY (done) AND i = width_bucket(ids[i], ids);
            lost := lost || ids[i];
        END LOOP;
    END IF;
    RETURN lost;
END $$;

-- Whether a message has a key, given in UTF-8. After a TRUNCATE or a DELETE, its id may be another's.
CREATE OR REPLACE FUNCTION outbox.has_key(message bigint, key bytea) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM outbox.messages
    WHERE id = message AND key = convert_to(dedupe_key, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name));

-- Writes a batch of results, and returns the ids whose leases were lost. The first six
-- arguments are for outbox.record_delivered. `keys` has the dedupe key of each delivery,
-- and then of each change.
--
-- Lanes are locked last and in order of name, so two batches cannot deadlock over them.
-- The planner's settings are there for the same reason as in outbox.claim.
CREATE OR REPLACE FUNCTION outbox.record_batch(
    ids bigint[], tokens bigint[], tries integer[], starts timestamptz[], durations integer[], statuses smallint[],
    changes json, reports json, keys bytea[]
) RETURNS bigint[]
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms'
AS $$
DECLARE
    lost  bigint[] := '{}';
    place integer := cardinality(ids);
    c     outbox.change;
    entry outbox.journal;
    r     outbox.report;
BEGIN
    PERFORM outbox.commit_durably();
    IF cardinality(ids) > 0 THEN
        lost := outbox.record_delivered(ids, tokens, tries, starts, durations, statuses);
    END IF;
    IF lost <> '{}' THEN
        PERFORM outbox.record_late(outbox.delivery_entry(ids[i], starts[i], tries[i], durations[i], statuses[i]), NULL)
        FROM generate_subscripts(ids, 1) i WHERE CASE WHEN ids[i] = ANY (lost) THEN outbox.has_key(ids[i], keys[i]) END;
    END IF;
    FOR c IN SELECT * FROM json_populate_recordset(NULL::outbox.change, changes) LOOP
        place := place + 1;
        CONTINUE WHEN outbox.record_change(c);
        lost := lost || c.message_id;
        entry := c.entry;
        entry.message_id := c.message_id;
        PERFORM outbox.record_late(entry, c.warning) WHERE outbox.has_key(c.message_id, keys[place]);
    END LOOP;
    FOR r IN SELECT * FROM json_populate_recordset(NULL::outbox.report, reports) ORDER BY destination COLLATE "C" LOOP
        PERFORM outbox.record_report(r);
    END LOOP;
    RETURN lost;
END $$;

-- The first release's outbox.record_batch, whose daemons send no keys. It cannot call
-- that function: traits.sql says why.
CREATE OR REPLACE FUNCTION outbox.record(
    ids bigint[], tokens bigint[], tries integer[], starts timestamptz[], durations integer[], statuses smallint[],
    changes json, reports json
) RETURNS bigint[]
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms'
AS $$
DECLARE
    lost  bigint[] := '{}';
    c     outbox.change;
    entry outbox.journal;
    r     outbox.report;
BEGIN
    PERFORM outbox.commit_durably();
    IF cardinality(ids) > 0 THEN
        lost := outbox.record_delivered(ids, tokens, tries, starts, durations, statuses);
    END IF;
    IF lost <> '{}' THEN
        PERFORM outbox.record_late(outbox.delivery_entry(ids[i], starts[i], tries[i], durations[i], statuses[i]), NULL)
        FROM generate_subscripts(ids, 1) i WHERE ids[i] = ANY (lost);
    END IF;
    FOR c IN SELECT * FROM json_populate_recordset(NULL::outbox.change, changes) LOOP
        CONTINUE WHEN outbox.record_change(c);
        lost := lost || c.message_id;
        entry := c.entry;
        entry.message_id := c.message_id;
        PERFORM outbox.record_late(entry, c.warning);
    END LOOP;
    FOR r IN SELECT * FROM json_populate_recordset(NULL::outbox.report, reports) ORDER BY destination COLLATE "C" LOOP
        PERFORM outbox.record_report(r);
    END LOOP;
    RETURN lost;
END $$;
