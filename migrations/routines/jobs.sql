-- Scheduled jobs. outbox.job_runs has one row for each job and period. An attempt
-- claims the period, may extend its lease, and then finishes or fails it.
--
-- "#variable_conflict use_variable" makes a bare name mean the argument, where a
-- column has the same name.

-- Refuses a text that cannot be a job's or a period's name.
CREATE OR REPLACE FUNCTION outbox.check_job_label(what text, label text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF label IS NULL OR length(label) NOT BETWEEN 1 AND 100 OR label ~ '^[[:space:]]|[[:space:]]$|[[:cntrl:]]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = what || ' must be 1 to 100 characters, with no control characters and no space at either end';
    END IF;
END $$;

-- When a lease that starts now ends. It refuses one of no length.
CREATE OR REPLACE FUNCTION outbox.job_lease_end(lease interval) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    IF lease IS NULL OR lease <= '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'lease must be longer than zero, such as ''10 minutes''';
    END IF;
    RETURN clock_timestamp() + lease;
END $$;

-- Whether a period may be claimed: it failed and may be retried, or its lease ran out.
CREATE OR REPLACE FUNCTION outbox.run_is_open(run outbox.job_runs) RETURNS boolean
LANGUAGE sql
RETURN (run.state = 'failed' AND run.retryable) OR (run.state = 'claimed' AND run.lease_until <= clock_timestamp());

-- Claims a period, and returns the attempt's number. It returns null if the period is
-- done, leased or waiting for a person. A claim that is not yet committed makes this
-- one wait for its transaction, and go ahead only if that rolls back.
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

    -- Read without a lock first, so that a duplicate need not wait for the lease's owner to commit.
    SELECT * INTO run FROM outbox.job_runs r WHERE r.job = job AND r.period = period;
    IF NOT FOUND THEN
        -- A new period starts as an open attempt 0, which the update below claims like any
        -- other. Its lease so starts after any wait for a competing insert.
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
            -- Another claim won. The exception rolls this block back, which unlocks the row.
            -- Otherwise the winner could not write it until this transaction ended.
            NULL;
        END;
    END IF;
    -- Counted with a new row. With a counter, each duplicate would wait for the one before to commit.
    INSERT INTO outbox.job_duplicates VALUES (job);
    RETURN NULL;
END $$;

-- Locks a period's row, and raises an error unless this attempt owns the lease. An
-- attempt whose lease has run out still owns it, until another takes over.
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

-- Renews a lease. `stopping` says that the attempt was told to stop, so no result should be expected.
CREATE OR REPLACE FUNCTION outbox.extend_run(job text, period text, attempt integer, lease interval, stopping boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM outbox.own_run(job, period, attempt);
    UPDATE outbox.job_runs r SET lease_until = outbox.job_lease_end(lease), stopping = r.stopping OR stopping IS TRUE
    WHERE r.job = job AND r.period = period;
END $$;

-- Marks a period as done.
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
        records_processed = records_processed, output = left(output, outbox.max_job_text())
    WHERE r.job = job AND r.period = period;
    INSERT INTO outbox.job_history (job, period, attempt, event, actor, detail)
    VALUES (job, period, attempt, 'done', run.owner, 'records: ' || records_processed);
END $$;

-- Marks a period as failed. Unless it is retryable, it then waits for a person.
CREATE OR REPLACE FUNCTION outbox.fail_run(job text, period text, attempt integer, error text, retryable boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    run outbox.job_runs := outbox.own_run(job, period, attempt);
BEGIN
    error := left(error, outbox.max_job_text());
    UPDATE outbox.job_runs r
    SET state = 'failed', finished_at = clock_timestamp(), lease_until = NULL,
        error = error, retryable = coalesce(retryable, true)
    WHERE r.job = job AND r.period = period;
    INSERT INTO outbox.job_history (job, period, attempt, event, actor, detail)
    VALUES (job, period, attempt, 'failed', run.owner, error);
END $$;

-- Lets a period be claimed again, and takes it from any attempt that owns its lease.
-- False if it was never claimed, and so is open already.
CREATE OR REPLACE FUNCTION outbox.reopen_run(job text, period text, reason text, actor text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    latest integer;
BEGIN
    IF reason IS NULL OR reason !~ '[^[:space:]]' OR length(reason) > outbox.max_job_text() THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('reason must be 1 to %s characters; say why the period runs again', outbox.max_job_text());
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
