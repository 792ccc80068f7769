-- What a worker writes while it holds a lease. Every write is fenced by that
-- lease. Each function is called as one statement, so a process that stops or
-- loses its link holds no lock.

CREATE TYPE outbox.charge AS (amount bigint, currency text, customer text, account text);

CREATE FUNCTION outbox.freeze(id bigint, request bytea, charge outbox.charge) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO outbox.frozen SELECT id, request WHERE request IS NOT NULL ON CONFLICT DO NOTHING;
    IF charge.amount IS NOT NULL THEN
        INSERT INTO outbox.charges VALUES (id, charge.amount, charge.currency, charge.customer, charge.account)
        ON CONFLICT (message_id) DO UPDATE
        SET amount = excluded.amount, currency = excluded.currency, customer = excluded.customer, account = excluded.account;
    END IF;
END $$;

-- Commits the intent to send emails and charges: counts the attempt, freezes
-- the request, uses up any permit and puts the row in doubt, so that a crash at
-- any later point needs no further write. Returns the ids that may be sent.
CREATE FUNCTION outbox.intend(ids bigint[], tokens bigint[], requests bytea[], charges json) RETURNS SETOF bigint
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '500ms'
AS $$
DECLARE
    moment  timestamptz := clock_timestamp();
    summary outbox.charge[] := ARRAY(SELECT c FROM json_populate_recordset(NULL::outbox.charge, charges) c);
    attempt integer;
BEGIN
    PERFORM outbox.commit_durably();
    FOR i IN 1 .. cardinality(ids) LOOP
        -- Waiting for a row that an application has locked would stall every other.
        PERFORM FROM outbox.messages WHERE id = ids[i] FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        UPDATE outbox.queue
        SET attempts = attempts + 1, started_at = moment, doubt_until = due_at, permit_until = NULL
        WHERE message_id = ids[i] AND lease_id = tokens[i] AND started_at IS NULL
          AND (due_at > moment) IS TRUE -- Written so that queue_due cannot be chosen for it.
        RETURNING attempts INTO attempt;
        CONTINUE WHEN NOT FOUND;

        UPDATE outbox.messages SET attempts = attempt, doubt_since = coalesce(doubt_since, moment)
        WHERE id = ids[i] AND state = 'pending';
        CONTINUE WHEN NOT FOUND;

        PERFORM outbox.freeze(ids[i], requests[i], summary[i]);
        RETURN NEXT ids[i];
    END LOOP;
END $$;

-- A worker's whole answer about one lease.
CREATE TYPE outbox.change AS (
    message_id   bigint,
    lease_id     bigint,
    state        text,        -- null leaves the ledger alone
    attempts     integer,
    waits        integer,
    due_at       timestamptz, -- null for never
    doubt_since  timestamptz,
    doubt_until  timestamptz,
    permit_until timestamptz,
    caution      text,
    warning      text,        -- the reply's own caution, kept even if the lease was lost
    provider_id  text,
    error_code   text,        -- null keeps the last one; empty clears it
    last_error   text,
    request      text,        -- to freeze, in base64
    thaw         boolean,
    charge       outbox.charge,
    entry        outbox.journal
);

-- Keeps what a worker heard after it lost its lease. It changes no result, but
-- may make a later send more careful.
CREATE FUNCTION outbox.record_late(entry outbox.journal, warning text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- A batch whose commit went unheard is written again.
    IF entry.kind IS DISTINCT FROM 'attempt' OR EXISTS (
        SELECT FROM outbox.journal WHERE message_id = entry.message_id AND at = entry.at AND duration_ms IS NOT NULL
    ) OR EXISTS (SELECT FROM outbox.messages WHERE id = entry.message_id AND delivery_at = entry.at) THEN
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

CREATE FUNCTION outbox.record_change(c outbox.change) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    entry  outbox.journal := c.entry;
    q      outbox.queue;
    m      record;
BEGIN
    entry.message_id := c.message_id;
    entry.late := false;
    -- Fails at once if an application has locked the row, so that the caller sets it aside.
    PERFORM FROM outbox.messages
    WHERE id = c.message_id AND EXISTS (SELECT FROM outbox.queue WHERE message_id = c.message_id AND lease_id = c.lease_id)
    FOR NO KEY UPDATE NOWAIT;
    SELECT * INTO q FROM outbox.queue WHERE message_id = c.message_id AND lease_id = c.lease_id FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM outbox.record_late(entry, c.warning);
        RETURN false;
    END IF;

    INSERT INTO outbox.journal SELECT entry.* WHERE entry.kind IS NOT NULL;
    IF c.state IS NULL THEN
        SELECT state, priority, doubt_since INTO m FROM outbox.messages
        WHERE id = c.message_id AND state = ANY ('{pending,processing,unknown}');
    ELSE
        UPDATE outbox.messages
        SET state = c.state, attempts = c.attempts, doubt_since = c.doubt_since,
            sent_at = CASE WHEN c.state = 'sent' THEN moment END,
            finished_at = CASE WHEN c.state <> ALL ('{pending,processing,unknown}') THEN moment END,
            provider_id = coalesce(c.provider_id, provider_id),
            error_code = nullif(coalesce(c.error_code, error_code), ''),
            last_error = CASE WHEN c.error_code IS NULL THEN last_error ELSE nullif(c.last_error, '') END
        WHERE id = c.message_id AND state = ANY ('{pending,processing,unknown}')
        RETURNING state, priority, doubt_since INTO m;
    END IF;

    IF c.request IS NOT NULL OR (c.charge).amount IS NOT NULL THEN
        PERFORM outbox.freeze(c.message_id, decode(c.request, 'base64'), c.charge);
    END IF;
    IF c.thaw THEN
        DELETE FROM outbox.frozen WHERE message_id = c.message_id;
    END IF;
    -- With no row, the schema's owner has finished or deleted it by hand.
    IF m.state IS NULL OR m.state <> ALL ('{pending,processing,unknown}') THEN
        PERFORM outbox.dequeue(ARRAY[c.message_id]);
        RETURN true;
    END IF;

    UPDATE outbox.queue
    SET lease_id = NULL, started_at = NULL, attempts = c.attempts, waits = c.waits,
        lost_leases = CASE WHEN entry.kind IS NULL THEN lost_leases ELSE 0 END,
        due_at = coalesce(c.due_at, 'infinity'),
        -- Rows in doubt must settle while the provider still knows their key,
        -- and a permit must be used before it lapses.
        rank = CASE WHEN m.state = 'pending' AND (m.doubt_since IS NOT NULL OR c.permit_until IS NOT NULL) THEN 0 ELSE m.priority END,
        watched = m.state <> 'pending',
        doubt_until = c.doubt_until, permit_until = c.permit_until, caution = coalesce(c.caution, caution)
    WHERE message_id = c.message_id
    RETURNING * INTO q;
    INSERT INTO outbox.wake (destination, rank, due_at) VALUES (q.destination, q.rank, q.due_at);
    RETURN true;
END $$;

-- The common case, set-based: webhooks that their receivers accepted, in order
-- of id and then of claim.
-- Returns the ids whose leases were lost. The short timeout does the work of
-- NOWAIT without the cost of locking each row twice.
CREATE FUNCTION outbox.record_delivered(
    ids bigint[], tokens bigint[], tries integer[], starts timestamptz[], durations integer[], statuses smallint[]
) RETURNS bigint[]
LANGUAGE plpgsql SET lock_timeout = '5ms' AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    done   bigint[];
    lost   bigint[] := '{}';
BEGIN
    -- No joins: one planned while a table was tiny can scan all of it for each
    -- result. The ids are sorted, so width_bucket finds a row's place among them.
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

    IF EXISTS (SELECT FROM outbox.notify_rules WHERE event = 'message.sent') THEN
        PERFORM outbox.notify_about(m) FROM outbox.messages m WHERE id = ANY (done);
    END IF;
    IF cardinality(done) < cardinality(ids) THEN
        FOR i IN 1 .. cardinality(ids) LOOP
            CONTINUE WHEN ids[i] = ANY (done) AND i = width_bucket(ids[i], ids);
            PERFORM outbox.record_late(outbox.delivery_entry(ids[i], starts[i], tries[i], durations[i], statuses[i]), NULL);
            lost := lost || ids[i];
        END LOOP;
    END IF;
    RETURN lost;
END $$;

-- What a batch of results says about one destination. Times are in seconds.
CREATE TYPE outbox.report AS (
    destination   text,
    succeeded     boolean,
    probe         text,     -- passed, failed, unused or null
    failed        bigint[], -- messages that failed after the batch's last success
    trips_at      integer,  -- how many different failing messages start a hold
    code          text,     -- of the last failure
    reason        text,
    hold_for      float8,
    asked_for     float8,   -- the part of hold_for that the destination itself asked for
    pause_for     float8,
    unused_for    float8,   -- rate slots that were claimed and not used
    disable_after float8    -- for an endpoint
);

CREATE FUNCTION outbox.record_report(r outbox.report) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    lane   outbox.lanes;
BEGIN
    SELECT * INTO lane FROM outbox.lanes
    WHERE destination = r.destination
      AND (failing_since IS NOT NULL OR num_nonnulls(r.probe, r.code, r.pause_for, r.unused_for) > 0)
    FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    IF r.succeeded THEN
        lane.failing := '{}';
        lane.failing_since := NULL;
    END IF;
    -- Only a probe ends a hold: other successes may predate it.
    IF r.probe = 'passed' THEN
        lane.held_since := NULL;
        lane.held_until := NULL;
    ELSIF r.probe IS NOT NULL AND lane.held_since IS NOT NULL THEN
        lane.held_until := moment;
    END IF;

    IF r.code IS NOT NULL THEN
        lane.failing := ARRAY(SELECT DISTINCT id FROM unnest(lane.failing || r.failed) id LIMIT 100);
        -- Failures far apart, with nothing sent in between, are not one long failure.
        IF lane.failing_since IS NULL OR moment - lane.failed_at > make_interval(secs => r.disable_after / 2) THEN
            lane.failing_since := moment;
        END IF;
        lane.failed_at := moment;
        IF lane.held_since IS NULL AND cardinality(lane.failing) >= r.trips_at THEN
            lane.held_since := moment;
            lane.probes := 0;
        END IF;
        IF lane.held_since = moment OR (lane.held_since IS NOT NULL AND r.probe = 'failed') THEN
            lane.held_until := moment + make_interval(secs => r.hold_for);
            lane.hold_code := r.code;
            lane.hold_reason := r.reason;
        ELSIF lane.held_since IS NOT NULL THEN
            lane.held_until := greatest(lane.held_until, moment + make_interval(secs => r.asked_for));
        END IF;

        IF moment >= lane.failing_since + make_interval(secs => r.disable_after) THEN
            UPDATE outbox.endpoints
            SET disabled_at = moment,
                disabled_reason = CASE WHEN r.disable_after = 0 THEN r.reason ELSE 'it kept failing: ' || r.reason END
            WHERE id = (SELECT id FROM outbox.endpoints WHERE id = r.destination AND disabled_at IS NULL FOR NO KEY UPDATE SKIP LOCKED);
        END IF;
    END IF;

    UPDATE outbox.lanes
    SET failing = lane.failing, failing_since = lane.failing_since, failed_at = lane.failed_at, probes = lane.probes,
        held_since = lane.held_since, held_until = lane.held_until, hold_code = lane.hold_code, hold_reason = lane.hold_reason,
        rate_at = greatest(rate_at - make_interval(secs => coalesce(r.unused_for, 0)), moment + make_interval(secs => r.pause_for))
    WHERE destination = r.destination;
END $$;

-- Writes a batch of results, and returns the ids whose leases were lost. Lanes
-- are locked last and in order, so two batches cannot deadlock over them. The
-- lock timeout lets the caller set aside a row that an application has locked.
CREATE FUNCTION outbox.record(
    ids bigint[], tokens bigint[], tries integer[], starts timestamptz[], durations integer[], statuses smallint[],
    changes json, reports json
) RETURNS bigint[]
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms'
AS $$
DECLARE
    lost bigint[] := '{}';
    c    outbox.change;
    r    outbox.report;
BEGIN
    PERFORM outbox.commit_durably();
    IF cardinality(ids) > 0 THEN
        lost := outbox.record_delivered(ids, tokens, tries, starts, durations, statuses);
    END IF;
    FOR c IN SELECT * FROM json_populate_recordset(NULL::outbox.change, changes) LOOP
        IF NOT outbox.record_change(c) THEN
            lost := lost || c.message_id;
        END IF;
    END LOOP;
    FOR r IN SELECT * FROM json_populate_recordset(NULL::outbox.report, reports) ORDER BY destination COLLATE "C" LOOP
        PERFORM outbox.record_report(r);
    END LOOP;
    RETURN lost;
END $$;
