-- Scheduled jobs: a ledger with one row per job and period, positions for
-- incremental work, and what the daemon knows of each schedule.

CREATE TABLE outbox.job_runs (
    job               text COLLATE "C",
    period            text COLLATE "C",
    state             text NOT NULL CHECK (state = ANY ('{claimed,done,failed}')),
    attempt           integer NOT NULL,
    records_processed bigint,
    scheduled_at      timestamptz,
    started_at        timestamptz NOT NULL, -- of the latest attempt
    lease_until       timestamptz,
    -- The holder was told to stop, so its renewals are no promise of a result.
    stopping          boolean NOT NULL DEFAULT false,
    finished_at       timestamptz,
    -- A reopened period is failed and retryable until it is claimed again.
    reopened_at       timestamptz,
    retryable         boolean NOT NULL DEFAULT true,
    owner             text,
    code_version      text,
    output            text,
    error             text,
    PRIMARY KEY (job, period)
);

CREATE INDEX job_runs_recent ON outbox.job_runs (job, started_at);
CREATE INDEX job_runs_done ON outbox.job_runs (job, finished_at) WHERE state = 'done';
CREATE INDEX job_runs_open ON outbox.job_runs (job) WHERE state <> 'done';

-- What happened to each period, in the order written.
CREATE TABLE outbox.job_history (
    id      bigint GENERATED ALWAYS AS IDENTITY,
    at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    job     text COLLATE "C",
    period  text COLLATE "C",
    attempt integer NOT NULL,
    event   text NOT NULL, -- claimed, expired, done, failed or reopened
    actor   text,
    detail  text,
    PRIMARY KEY (job, period, id)
);

-- One row per refused claim, until the daemon adds it to the job's total. With a
-- counter here, each duplicate would wait for the transaction of the one before.
CREATE TABLE outbox.job_duplicates (job text COLLATE "C" NOT NULL);

CREATE INDEX job_duplicates_by_job ON outbox.job_duplicates (job);

-- The configured jobs, as the daemon that started last has them.
CREATE TABLE outbox.jobs (
    name             text COLLATE "C" PRIMARY KEY,
    schedule         text NOT NULL,
    timezone         text NOT NULL,
    period           text NOT NULL,
    period_offset    integer NOT NULL,
    timeout          interval NOT NULL, -- zero for none
    grace            interval NOT NULL,
    min_records      bigint NOT NULL,
    first_seen_at    timestamptz NOT NULL DEFAULT now(),
    -- No run is expected before this. A change of schedule moves it.
    expected_since   timestamptz NOT NULL DEFAULT now(),
    min_since        timestamptz NOT NULL DEFAULT now(), -- when min_records was set
    -- Past this, a daemon that does not have the job marks it as retired.
    configured_until timestamptz NOT NULL,
    retired          boolean NOT NULL DEFAULT false,
    duplicate_claims bigint NOT NULL DEFAULT 0
);

-- Each problem that the daemon has noticed, once.
CREATE TABLE outbox.job_alerts (
    job          text COLLATE "C",
    period       text COLLATE "C",
    kind         text CHECK (kind = ANY ('{missed,failed,stuck,short}')),
    attempt      integer DEFAULT 0, -- 0 if the period was never claimed
    detail       text NOT NULL,
    at           timestamptz NOT NULL DEFAULT clock_timestamp(),
    scheduled_at timestamptz,
    PRIMARY KEY (job, period, kind, attempt)
);

CREATE INDEX job_alerts_gaps ON outbox.job_alerts (job, scheduled_at) WHERE attempt = 0;

CREATE FUNCTION outbox.check_job_label(what text, label text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF label IS NULL OR length(label) NOT BETWEEN 1 AND 100 OR label ~ '^\s|\s$|[[:cntrl:]]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = what || ' must be 1 to 100 characters, with no control characters and no space at either end';
    END IF;
END $$;

CREATE FUNCTION outbox.job_lease_end(lease interval) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF lease IS NULL OR lease <= '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'lease must be longer than zero, such as ''10 minutes''';
    END IF;
    RETURN clock_timestamp() + lease;
END $$;

CREATE FUNCTION outbox.run_is_open(run outbox.job_runs) RETURNS boolean
LANGUAGE sql
RETURN (run.state = 'failed' AND run.retryable) OR (run.state = 'claimed' AND run.lease_until <= clock_timestamp());

-- The attempt's number, or null when the period is done, held or waiting for a
-- person. A claim that is not yet committed makes this wait for its transaction,
-- and go ahead only if that rolls back.
CREATE FUNCTION outbox.claim_run(
    job text, period text, lease interval,
    scheduled_at timestamptz DEFAULT NULL, owner text DEFAULT NULL, code_version text DEFAULT NULL
) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    run outbox.job_runs;
BEGIN
    PERFORM outbox.check_job_label('job', job), outbox.check_job_label('period', period), outbox.job_lease_end(lease);
    owner := left(coalesce(owner, session_user), 255);
    code_version := left(code_version, 255);

    -- Looking first spares a duplicate the wait for a holder that is writing its row.
    SELECT * INTO run FROM outbox.job_runs r WHERE r.job = job AND r.period = period;
    IF NOT FOUND THEN
        -- The update below makes this attempt 1, with a lease that starts after any wait here.
        INSERT INTO outbox.job_runs (job, period, state, attempt, started_at)
        VALUES (job, period, 'failed', 0, clock_timestamp()) ON CONFLICT DO NOTHING;
        SELECT * INTO run FROM outbox.job_runs r WHERE r.job = job AND r.period = period;
    END IF;

    IF outbox.run_is_open(run) THEN
        BEGIN
            SELECT * INTO run FROM outbox.job_runs r WHERE r.job = job AND r.period = period FOR UPDATE;
            IF NOT outbox.run_is_open(run) THEN
                RAISE no_data_found;
            END IF;
            IF run.state = 'claimed' THEN
                INSERT INTO outbox.job_history (at, job, period, attempt, event, actor)
                VALUES (run.lease_until, job, period, run.attempt, 'expired', run.owner);
            END IF;
            UPDATE outbox.job_runs r
            SET state = 'claimed', attempt = run.attempt + 1, started_at = clock_timestamp(),
                lease_until = outbox.job_lease_end(lease), scheduled_at = coalesce(run.scheduled_at, scheduled_at),
                owner = owner, code_version = code_version, stopping = false,
                finished_at = NULL, reopened_at = NULL, records_processed = NULL, output = NULL, error = NULL
            WHERE r.job = job AND r.period = period;
            INSERT INTO outbox.job_history (job, period, attempt, event, actor, detail)
            VALUES (job, period, run.attempt + 1, 'claimed', owner, code_version);
            RETURN run.attempt + 1;
        EXCEPTION WHEN no_data_found THEN
            NULL; -- Another claim won. Leaving the block this way gives its row's lock back.
        END;
    END IF;
    INSERT INTO outbox.job_duplicates VALUES (job);
    RETURN NULL;
END $$;

-- Locks a period's row for the attempt that owns it. An attempt whose lease has
-- run out still does, until another takes over.
CREATE FUNCTION outbox.own_run(job text, period text, attempt integer) RETURNS outbox.job_runs
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    run outbox.job_runs;
BEGIN
    SELECT * INTO run FROM outbox.job_runs r WHERE r.job = job AND r.period = period FOR UPDATE;
    IF run.state = 'claimed' AND run.attempt = attempt THEN
        RETURN run;
    END IF;
    RAISE object_not_in_prerequisite_state USING MESSAGE = format(
        'attempt %s does not own period %L of job %L: %s', coalesce(attempt::text, 'null'), period, job, CASE
            WHEN attempt IS NULL THEN 'claim_run returned null, so skip the work'
            WHEN run.state IS NULL THEN 'it was never claimed; call claim_run first'
            WHEN run.reopened_at IS NOT NULL THEN 'it was reopened; roll back and stop'
            ELSE format('attempt %s is %s; roll back and stop', run.attempt, run.state)
        END);
END $$;

CREATE FUNCTION outbox.extend_run(job text, period text, attempt integer, lease interval, stopping boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM outbox.own_run(job, period, attempt);
    UPDATE outbox.job_runs r SET lease_until = outbox.job_lease_end(lease), stopping = r.stopping OR stopping IS TRUE
    WHERE r.job = job AND r.period = period;
END $$;

CREATE FUNCTION outbox.finish_run(
    job text, period text, attempt integer, records_processed bigint DEFAULT NULL, output text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    run outbox.job_runs := outbox.own_run(job, period, attempt);
BEGIN
    IF records_processed < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'records_processed must be zero or more, or null if unknown';
    END IF;
    UPDATE outbox.job_runs r
    SET state = 'done', finished_at = clock_timestamp(), lease_until = NULL,
        records_processed = records_processed, output = left(output, 4096)
    WHERE r.job = job AND r.period = period;
    INSERT INTO outbox.job_history (job, period, attempt, event, actor, detail)
    VALUES (job, period, attempt, 'done', run.owner, 'records: ' || records_processed);
END $$;

CREATE FUNCTION outbox.fail_run(job text, period text, attempt integer, error text, retryable boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    run outbox.job_runs := outbox.own_run(job, period, attempt);
BEGIN
    error := left(error, 4096);
    UPDATE outbox.job_runs r
    SET state = 'failed', finished_at = clock_timestamp(), lease_until = NULL,
        error = error, retryable = coalesce(retryable, true)
    WHERE r.job = job AND r.period = period;
    INSERT INTO outbox.job_history (job, period, attempt, event, actor, detail)
    VALUES (job, period, attempt, 'failed', run.owner, error);
END $$;

-- Lets a period be claimed again, and takes it from any attempt that holds it.
-- False if it was never claimed, and so is open already.
CREATE FUNCTION outbox.reopen_run(job text, period text, reason text, actor text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    latest integer;
BEGIN
    IF reason IS NULL OR reason !~ '\S' OR length(reason) > 4096 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'reason must be 1 to 4096 characters; say why the period runs again';
    END IF;
    UPDATE outbox.job_runs r
    SET state = 'failed', retryable = true, reopened_at = clock_timestamp(), lease_until = NULL, error = 'reopened: ' || reason
    WHERE r.job = job AND r.period = period
    RETURNING r.attempt INTO latest;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO outbox.job_history (job, period, attempt, event, actor, detail)
    VALUES (job, period, latest, 'reopened', coalesce(nullif(actor, ''), session_user), reason);
    RETURN true;
END $$;

-- The first position is one that every driver can read, unlike -infinity, and
-- its 32 zeros are both an integer and a UUID.
CREATE TABLE outbox.job_watermarks (
    job         text COLLATE "C" PRIMARY KEY,
    last_at     timestamptz NOT NULL DEFAULT '1900-01-01 00:00+00',
    last_id     text NOT NULL DEFAULT repeat('0', 32),
    advanced_at timestamptz
);

-- A job's position, locked until the transaction ends so that its runs take
-- turns. Cast last_id to the type of the ids, and read on from there:
--
--   SELECT * INTO mark FROM outbox.lock_watermark('rollup');
--   ... WHERE (created_at, id) > (mark.last_at, mark.last_id::bigint)  -- or ::uuid
--         AND created_at < now() - interval '5 minutes' ORDER BY created_at, id
CREATE FUNCTION outbox.lock_watermark(job text, OUT last_at timestamptz, OUT last_id text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM outbox.check_job_label('job', job);
    INSERT INTO outbox.job_watermarks (job) VALUES (job) ON CONFLICT DO NOTHING;
    SELECT w.last_at, w.last_id INTO last_at, last_id FROM outbox.job_watermarks w WHERE w.job = job FOR UPDATE;
END $$;

-- A bound parameter of no stated type gets this one. Were it plain text, pgx
-- would refuse to send an integer for it.
CREATE DOMAIN outbox.row_id AS text;

-- Moves a job's position to the last row that it handled. Two nulls, from a run
-- that found no rows, leave it where it is.
CREATE FUNCTION outbox.advance_watermark(job text, last_at timestamptz, last_id outbox.row_id) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    an_integer CONSTANT text := '^-?[0-9]{1,19}$';
    a_uuid     CONSTANT text := '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$';
    id         text := lower(btrim(last_id::text));
    mark       record;
    backwards  boolean;
BEGIN
    SELECT * INTO mark FROM outbox.lock_watermark(job);
    IF last_at IS NULL AND id IS NULL THEN
        RETURN;
    ELSIF last_at IS NULL OR NOT isfinite(last_at) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'last_at must be the time of the last row handled';
    ELSIF id IS NULL OR (id !~ an_integer AND id !~ a_uuid) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'last_id must be an integer or a UUID: the id of the last row handled';
    END IF;

    IF last_at <> mark.last_at OR mark.last_id = repeat('0', 32) THEN
        backwards := last_at < mark.last_at;
    ELSIF id ~ an_integer AND mark.last_id ~ an_integer THEN
        backwards := id::numeric < mark.last_id::numeric;
    ELSIF id ~ a_uuid AND mark.last_id ~ a_uuid THEN
        backwards := id::uuid < mark.last_id::uuid;
    ELSE
        RAISE invalid_parameter_value USING
            MESSAGE = format('last_id %s cannot be compared with %s; keep to integers or to UUIDs', id, mark.last_id);
    END IF;
    IF backwards THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'the watermark of %L cannot go backwards from (%s, %s) to (%s, %s); pass the last row in (time, id) order',
            job, mark.last_at, mark.last_id, last_at, id);
    END IF;
    UPDATE outbox.job_watermarks w SET last_at = last_at, last_id = id, advanced_at = clock_timestamp() WHERE w.job = job;
END $$;

CREATE FUNCTION outbox.advance_watermark(job text, last_at timestamptz, last_id bigint) RETURNS void
LANGUAGE sql
RETURN outbox.advance_watermark(job, last_at, last_id::text);

CREATE FUNCTION outbox.advance_watermark(job text, last_at timestamptz, last_id uuid) RETURNS void
LANGUAGE sql
RETURN outbox.advance_watermark(job, last_at, last_id::text);
