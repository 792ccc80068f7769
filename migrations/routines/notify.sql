-- Notifications: outcomes that go out as messages of this same outbox. Each is inserted
-- by the transaction that records the outcome. outbox.notify_rules says who wants which.

-- Makes a destination's rules those that any process wants. A process of the first
-- release does not say which it wants, so none is removed while one runs. A drain removes
-- no registration, and so must pass over those that have lapsed.
CREATE OR REPLACE FUNCTION outbox.register_notify_rules(mine outbox.registrations) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH wanted AS (
        SELECT DISTINCT w.event, coalesce(w.recipients, '{}') AS recipients
        FROM outbox.registrations r, jsonb_to_recordset(r.notify) w (event text, recipients text[])
        WHERE r.scope = mine.scope AND (NOT mine.drain OR outbox.is_recent(r.seen_at))
    ), dropped AS (
        DELETE FROM outbox.notify_rules WHERE (event, destination, recipients) IN (
            SELECT event, destination, recipients FROM outbox.notify_rules
            WHERE destination = mine.scope AND (event, recipients) NOT IN (SELECT * FROM wanted) AND NOT outbox.first_release_runs()
            FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO outbox.notify_rules
    SELECT event, mine.scope, recipients FROM wanted
    WHERE (event, recipients) NOT IN (SELECT event, recipients FROM outbox.notify_rules WHERE destination = mine.scope)
    ORDER BY 1, 3 ON CONFLICT DO NOTHING;
END $$;

-- Adds a message for each rule that wants this kind: an email if the rule has recipients, or else a JSON event.
CREATE OR REPLACE FUNCTION outbox.notify(kind text, subject text, data json) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    longest_subject CONSTANT integer := 200; -- in characters
BEGIN
    -- A random key is enough: this commits with the outcome, so it cannot be inserted twice.
    INSERT INTO outbox.messages (dedupe_key, destination, payload)
    SELECT 'dispatcher-notify/' || gen_random_uuid(), destination,
           CASE WHEN recipients = '{}'
               THEN json_build_object('type', kind, 'timestamp', outbox.iso_time(clock_timestamp()), 'data', data)
               ELSE json_build_object(
                   'to', recipients,
                   'subject', left(regexp_replace('[dispatcher] ' || kind || ': ' || subject, '[\x01-\x1f\x7f]', ' ', 'g'), longest_subject),
                   'text', (SELECT string_agg(key || ': ' || value, E'\n') FROM json_each_text(data)))
           END
    FROM outbox.notify_rules WHERE event = kind;
END $$;

-- Notifies of a message's new state. The error's text is left out, so that erasing the
-- message leaves no copy of its content. A notification is never itself notified of,
-- or a failing one would breed more.
CREATE OR REPLACE FUNCTION outbox.notify_about(m outbox.messages) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT starts_with(m.dedupe_key, 'dispatcher-notify/')
       AND EXISTS (SELECT FROM outbox.notify_rules WHERE event = 'message.' || m.state) THEN
        PERFORM outbox.notify('message.' || m.state, m.dedupe_key, json_build_object(
            'dedupe_key', m.dedupe_key, 'destination', m.destination, 'state', m.state,
            'error_code', m.error_code, 'provider_id', m.provider_id, 'attempts', m.attempts));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION outbox.notify_changed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE TG_TABLE_NAME
    WHEN 'messages' THEN
        PERFORM outbox.notify_about(NEW);
    WHEN 'endpoints' THEN
        PERFORM outbox.notify('endpoint.disabled', NEW.id,
            json_build_object('id', NEW.id, 'tenant', NEW.tenant, 'reason', NEW.disabled_reason));
    END CASE;
    RETURN NULL;
END $$;

-- Rows with a delivery_at are too many for a call each. outbox.record_delivered
-- notifies of those, a batch at a time.
CREATE OR REPLACE TRIGGER notify_changed AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW
WHEN (NEW.state <> OLD.state AND NEW.state <> 'pending'
      AND NEW.delivery_at IS NULL)
EXECUTE FUNCTION outbox.notify_changed();

CREATE OR REPLACE TRIGGER notify_changed AFTER UPDATE OF disabled_at ON outbox.endpoints
FOR EACH ROW WHEN (OLD.disabled_at IS NULL AND NEW.disabled_at IS NOT NULL)
EXECUTE FUNCTION outbox.notify_changed();

-- Notifies of new job alerts. After a long outage there can be a thousand at once, so
-- only the newest of each job and kind are notified. The oldest of those says how
-- many more there are.
CREATE OR REPLACE FUNCTION outbox.notify_job_alerts() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most CONSTANT integer := 20; -- notifications for one job and kind
BEGIN
    PERFORM outbox.notify('job.' || kind, job || ' ' || period, json_build_object('job', job, 'period', period,
        'detail', detail || CASE WHEN place = most AND total > most
            THEN format('; %s more found with it, and not notified: see dispatcher job show %s', total - most, job) ELSE '' END))
    FROM (SELECT *, count(*) OVER (PARTITION BY job, kind) AS total,
                 row_number() OVER (PARTITION BY job, kind ORDER BY scheduled_at DESC NULLS LAST, period DESC) AS place
          FROM added) a
    WHERE place <= most ORDER BY place DESC;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER notify_changed AFTER INSERT ON outbox.job_alerts REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION outbox.notify_job_alerts();
