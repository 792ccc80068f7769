-- The stamp: an outbox belongs to one environment, and only that environment's processes
-- may act on it. A copy of the database carries the stamp with it, and so sends nothing.
--
-- A process names its environment at the start of each transaction, in the setting
-- dispatcher.environment. A process of the first release names none.
--
-- Each query here says WHERE only_row, so that it has an index to use where its caller has
-- turned off sequential scans.

-- Returns true if the caller may make requests, and otherwise raises an error that says why.
-- An outbox with no stamp is open to all, unless `stamped` is true: a daemon that has stamped
-- it and finds no stamp is looking at another database, or at one that is being restored.
CREATE OR REPLACE FUNCTION outbox.check_environment(stamped boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    mine  text := nullif(current_setting('dispatcher.environment', true), '');
    stamp outbox.environment;
BEGIN
    SELECT * INTO stamp FROM outbox.environment WHERE only_row;
    IF (stamp.name = mine AND NOT stamp.marking) OR (stamp.name IS NULL AND (mine IS NULL OR NOT stamped)) THEN
        RETURN true;
    END IF;
    -- Stamp.Conflict in Go has the same words, for roles that may only read.
    RAISE SQLSTATE 'OB0EN' USING MESSAGE = CASE
        WHEN stamp.name IS NULL THEN format(
            'the outbox has lost its stamp, as in a restore, so this process sends nothing; '
            'if it is a copy, run: dispatcher mark-copy; if it is the database of "%s", restart this process', mine)
        WHEN stamp.marking THEN format(
            'the outbox is being marked as a copy for the environment "%s", so nothing is sent; '
            'if that was cut short, run again: dispatcher mark-copy --from %s', stamp.name, stamp.copied_from)
        ELSE format(
            'the outbox belongs to the environment "%1$s" and this process has %2$s, so it sends nothing; '
            'if this is the database of "%1$s", set environment: %1$s; '
            'if it is a copy, give it an environment of its own and run: dispatcher mark-copy --from %1$s',
            stamp.name, coalesce('"' || mine || '"', 'none'))
    END;
END $$;

-- Stamps an outbox that has no stamp with the caller's environment, if it has one. Then it
-- checks the stamp. If two environments start at once, the second waits for the first's row.
CREATE OR REPLACE FUNCTION outbox.stamp_environment() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO outbox.environment (name)
    SELECT mine FROM current_setting('dispatcher.environment', true) mine WHERE mine <> ''
    ON CONFLICT DO NOTHING;
    PERFORM outbox.check_environment();
END $$;

CREATE OR REPLACE FUNCTION outbox.guard_environment() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.check_environment();
    RETURN NULL;
END $$;

-- Every process writes one of these as it registers its settings. The first release does so
-- at the start of both run and reconcile, so neither starts on a stamped outbox.
CREATE OR REPLACE TRIGGER guard_environment BEFORE UPDATE OF steady_since ON outbox.registrations
FOR EACH STATEMENT EXECUTE FUNCTION outbox.guard_environment();

CREATE OR REPLACE TRIGGER guard_environment BEFORE UPDATE OF retention, served_at ON outbox.lanes
FOR EACH STATEMENT EXECUTE FUNCTION outbox.guard_environment();

CREATE OR REPLACE TRIGGER guard_environment BEFORE UPDATE ON outbox.retention
FOR EACH STATEMENT EXECUTE FUNCTION outbox.guard_environment();

-- The highest id that came with a copy of the database, or 0 if this is no copy.
CREATE OR REPLACE FUNCTION outbox.copied_through() RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((SELECT copied_through FROM outbox.environment WHERE only_row), 0);
END $$;

-- Whether a message came with a copy of the database. No request is ever made for it, or about it.
CREATE OR REPLACE FUNCTION outbox.is_copied(message_id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN message_id <= outbox.copied_through();
