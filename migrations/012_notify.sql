-- Notifications: outcomes that go out as messages of this same outbox, inserted
-- by the transaction that makes the change.

-- The notify section of the configuration, as the daemons last wrote it.
CREATE TABLE outbox.notify_rules (
    event       text,
    destination text COLLATE "C",
    recipients  text[], -- empty for a webhook
    PRIMARY KEY (event, destination, recipients)
);

CREATE FUNCTION outbox.notify(kind text, subject text, data json) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- The change happens once, so its key need not be derived from it.
    INSERT INTO outbox.messages (dedupe_key, destination, payload)
    SELECT 'dispatcher-notify/' || gen_random_uuid(), destination,
           CASE WHEN recipients = '{}'
               THEN json_build_object('type', kind, 'timestamp', outbox.iso_time(clock_timestamp()), 'data', data)
               ELSE json_build_object(
                   'to', recipients,
                   'subject', left(regexp_replace('[dispatcher] ' || kind || ': ' || subject, '[\x01-\x1f\x7f]', ' ', 'g'), 200),
                   'text', (SELECT string_agg(key || ': ' || value, E'\n') FROM json_each_text(data)))
           END
    FROM outbox.notify_rules WHERE event = kind;
END $$;

-- A notification holds no error text, so erasing a message leaves no copy of
-- its content. None is sent about a notification.
CREATE FUNCTION outbox.notify_about(m outbox.messages) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT starts_with(m.dedupe_key, 'dispatcher-notify/')
       AND EXISTS (SELECT FROM outbox.notify_rules WHERE event = 'message.' || m.state) THEN
        PERFORM outbox.notify('message.' || m.state, m.dedupe_key, json_build_object(
            'dedupe_key', m.dedupe_key, 'destination', m.destination, 'state', m.state,
            'error_code', m.error_code, 'provider_id', m.provider_id, 'attempts', m.attempts));
    END IF;
END $$;

CREATE FUNCTION outbox.notify_changed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE TG_TABLE_NAME
    WHEN 'messages' THEN
        PERFORM outbox.notify_about(NEW);
    WHEN 'endpoints' THEN
        PERFORM outbox.notify('endpoint.disabled', NEW.id,
            json_build_object('id', NEW.id, 'tenant', NEW.tenant, 'reason', NEW.disabled_reason));
    WHEN 'job_alerts' THEN
        PERFORM outbox.notify('job.' || NEW.kind, NEW.job || ' ' || NEW.period,
            json_build_object('job', NEW.job, 'period', NEW.period, 'detail', NEW.detail));
    END CASE;
    RETURN NULL;
END $$;

-- Delivered webhooks are too many for a call each: record_delivered sees to those.
CREATE TRIGGER notify_changed AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW
WHEN (NEW.state <> OLD.state AND NEW.state <> 'pending'
      AND (NEW.state <> 'sent' OR OLD.doubt_since IS NOT NULL OR NEW.provider_id IS NOT NULL))
EXECUTE FUNCTION outbox.notify_changed();

CREATE TRIGGER notify_changed AFTER UPDATE OF disabled_at ON outbox.endpoints
FOR EACH ROW WHEN (OLD.disabled_at IS NULL AND NEW.disabled_at IS NOT NULL)
EXECUTE FUNCTION outbox.notify_changed();

CREATE TRIGGER notify_changed AFTER INSERT ON outbox.job_alerts
FOR EACH ROW EXECUTE FUNCTION outbox.notify_changed();
