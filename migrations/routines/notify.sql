-- Notifications: outcomes that go out as messages of this same outbox. Each is inserted
-- by the transaction that records the outcome. outbox.notify_rules says who wants which.

-- Makes a destination's rules those that any process wants. A process of the first
-- release does not say which it wants, so none is removed while one runs. A drain removes
-- no registration, and so must pass over those that have lapsed.
CREATE OR REPLACE FUNCTION outbox.register_notify_rules(mine outbox.registrations) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH asked AS (
        SELECT w.event, coalesce(w.recipients, '{}') AS recipients, source
        FROM outbox.registrations r, jsonb_to_recordset(r.notify) w (event text, recipients text[], from_destinations text[])
        LEFT JOIN unnest(w.from_destinations) source ON true
        WHERE r.scope = mine.scope AND (NOT mine.drain OR outbox.is_recent(r.seen_at))
    ), wanted AS (
        -- Rules that differ only in from_destinations become one, so that an event is notified once.
        SELECT event, recipients,
               CASE WHEN bool_and(source IS NOT NULL) THEN array_agg(DISTINCT source COLLATE "C") END AS from_destinations
        FROM asked GROUP BY event, recipients
    ), dropped AS (
        DELETE FROM outbox.notify_rules WHERE (event, destination, recipients) IN (
            SELECT event, destination, recipients FROM outbox.notify_rules
            WHERE destination = mine.scope AND (event, recipients) NOT IN (SELECT event, recipients FROM wanted)
              AND NOT outbox.first_release_runs()
            FOR UPDATE SKIP LOCKED)
    )
    INSERT INTO outbox.notify_rules (event, destination, recipients, from_destinations)
    SELECT event, mine.scope, recipients, from_destinations FROM wanted w
    WHERE NOT EXISTS (
        SELECT FROM outbox.notify_rules n
        WHERE (n.event, n.destination, n.recipients) = (w.event, mine.scope, w.recipients)
          -- A rule about all destinations may be the first release's, and is not narrowed while that runs.
          AND (n.from_destinations IS NOT DISTINCT FROM w.from_destinations OR (n.from_destinations IS NULL AND outbox.first_release_runs())))
    ORDER BY 1, 3
    ON CONFLICT (event, destination, recipients) DO UPDATE SET from_destinations = excluded.from_destinations;
END $$;

-- Adds a message for each rule that wants this kind: an email if the rule has recipients, or else a JSON event.
CREATE OR REPLACE FUNCTION outbox.notify(kind text, subject text, data json) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    longest_subject CONSTANT integer := 200; -- in characters
    source text := data ->> 'destination';   -- null unless the event is about a message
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
    FROM outbox.notify_rules
    -- This is outbox.is_among, which a role that the first release set up may not call.
    WHERE event = kind AND (source IS NULL OR from_destinations IS NULL OR source = ANY (from_destinations)
                            OR (starts_with(source, 'ep_') AND 'endpoints' = ANY (from_destinations)));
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

-- Emits an event about a message, such as charge.disputed, to the feeds and to notify. Call it once,
-- in the transaction that records the event. A change of state needs no call: a trigger announces it.
CREATE OR REPLACE FUNCTION outbox.announce(m outbox.messages, event text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outbox.feed(m, event);
    IF NOT starts_with(m.dedupe_key, 'dispatcher-notify/') THEN
        PERFORM outbox.notify(event, m.dedupe_key, json_build_object(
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
        IF EXISTS (SELECT FROM outbox.subscriptions) THEN
            PERFORM outbox.feed(NEW, 'message.' || NEW.state);
        END IF;
    WHEN 'endpoints' THEN
        PERFORM outbox.notify('endpoint.disabled', NEW.id,
            json_build_object('id', NEW.id, 'tenant', NEW.tenant, 'reason', NEW.disabled_reason));
    END CASE;
    RETURN NULL;
END $$;

-- Rows that get a delivery_at are too many for a call each. outbox.record_delivered
-- notifies of those a batch at a time, and the trigger feed_delivered feeds them.
CREATE OR REPLACE TRIGGER notify_changed AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW
WHEN ((NEW.delivery_at IS NULL OR NEW.delivery_at = OLD.delivery_at) AND NEW.state <> OLD.state AND NEW.state <> 'pending')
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
