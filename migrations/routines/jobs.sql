CREATE OR REPLACE FUNCTION outbox.check_job_label(what text, label text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF label IS NULL OR length(label) NOT BETWEEN 1 AND 100 OR label ~ '^\s|\s$|[[:cntrl:]]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = what || ' must be 1 to 100 characters, with no control characters and no space at either end';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION outbox.job_lease_end(lease interval) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF lease IS NULL OR lease <= '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'lease must be longer than zero, such as ''10 minutes''';
    END IF;
    RETURN clock_timestamp() + lease;
END $$;

CREATE OR REPLACE FUNCTION outbox.run_is_open(run outbox.job_runs) RETURNS boolean
LANGUAGE sql
RETURN (run.state = 'failed' AND run.retryable) OR (run.state = 'claimed' AND run.lease_until <= clock_timestamp());

-- The attempt's number, or null when the period is done, held or waiting for a
-- person. A claim that is not yet committed makes this wait for its transaction,
-- and go ahead only if that rolls back.
CREATE OR REPLACE FUNCTION outbox.claim_run(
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
CREATE OR REPLACE FUNCTION outbox.own_run(job text, period text, attempt integer) RETURNS outbox.job_runs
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

CREATE OR REPLACE FUNCTION outbox.extend_run(job text, period text, attempt integer, lease interval, stopping boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM outbox.own_run(job, period, attempt);
    UPDATE outbox.job_runs r SET lease_until = outbox.job_lease_end(lease), stopping = r.stopping OR stopping IS TRUE
    WHERE r.job = job AND r.period = period;
END $$;

CREATE OR REPLACE FUNCTION outbox.finish_run(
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

CREATE OR REPLACE FUNCTION outbox.fail_run(job text, period text, attempt integer, error text, retryable boolean DEFAULT true) RETURNS void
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
CREATE OR REPLACE FUNCTION outbox.reopen_run(job text, period text, reason text, actor text DEFAULT NULL) RETURNS boolean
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
