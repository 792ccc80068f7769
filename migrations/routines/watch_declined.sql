-- Which declined charges to read again, for watch_declined.

-- Takes up to `most` of a destination's declined charges that are due for a read, and sets when
-- each is next due. The wait is half of the time since its last decline, from `shortest` up to a day.
CREATE OR REPLACE FUNCTION outbox.take_declines(lane text, shortest interval, most integer)
RETURNS TABLE (id bigint, dedupe_key text, intent text, customer text, amount bigint, currency text, account text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    longest CONSTANT interval := '24 hours';
    moment  timestamptz := clock_timestamp();
    watched interval := (SELECT watch_for FROM outbox.money_rules WHERE destination = lane);
    m       outbox.messages;
    d       outbox.declines;
    taken   integer := 0;
    is_open boolean;
BEGIN
    PERFORM outbox.check_environment();
    IF EXISTS (SELECT FROM outbox.lanes WHERE destination = lane AND stopped_since IS NOT NULL) THEN
        RETURN;
    END IF;
    WHILE taken < most LOOP
        SELECT * INTO d FROM outbox.declines WHERE destination = lane AND next_look_at <= moment
        ORDER BY next_look_at LIMIT 1 FOR UPDATE SKIP LOCKED;
        EXIT WHEN NOT FOUND;
        SELECT * INTO m FROM outbox.messages x WHERE x.id = d.charge_id;
        is_open := m.state <> 'sent' AND NOT outbox.is_copied(m.id)
            AND EXISTS (SELECT FROM outbox.charges WHERE message_id = m.id AND closed_at IS NULL);

        UPDATE outbox.declines SET next_look_at = CASE WHEN is_open AND last_declined_at + watched > moment THEN
            least(moment + greatest(least((moment - last_declined_at) / 2, longest), shortest), last_declined_at + watched) END
        WHERE charge_id = d.charge_id;
        -- One that is processing has looks of its own.
        IF is_open AND m.state = 'declined' THEN
            taken := taken + 1;
            RETURN QUERY SELECT m.id, m.dedupe_key COLLATE "default", coalesce(m.provider_id, ''), c.customer, c.amount, c.currency, c.account
            FROM outbox.charges c WHERE message_id = m.id;
        END IF;
    END LOOP;
END $$;

-- Starts to watch the recent declines that nobody watches: those that were imported, or that came
-- before watch_declined was set. It reads one batch after an id, and returns the last id, or null at the end.
CREATE OR REPLACE FUNCTION outbox.adopt_declines(lane text, after bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    batch_size CONSTANT integer := 1000;
    since timestamptz := clock_timestamp() - (SELECT watch_for FROM outbox.money_rules WHERE destination = lane);
    ids   bigint[] := ARRAY(SELECT id FROM outbox.messages WHERE state = 'declined' AND id > after AND destination = lane ORDER BY id LIMIT batch_size);
    m     outbox.messages;
BEGIN
    FOR m IN SELECT * FROM outbox.messages WHERE id = ANY (ids) AND finished_at > since
                 AND NOT EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = id OFFSET 0)
    LOOP
        IF NOT EXISTS (SELECT FROM outbox.charges WHERE message_id = m.id) THEN
            PERFORM outbox.keep_charge(m.id, m.payload);
        END IF;
        PERFORM outbox.note_first_decline(m, m.finished_at);
    END LOOP;
    UPDATE outbox.declines SET next_look_at = last_declined_at
    WHERE charge_id = ANY (ARRAY(
        SELECT charge_id FROM outbox.declines d
        WHERE charge_id = ANY (ids) AND next_look_at IS NULL AND last_declined_at > since
          AND EXISTS (SELECT FROM outbox.charges WHERE message_id = d.charge_id AND closed_at IS NULL OFFSET 0)
        FOR UPDATE SKIP LOCKED));
    RETURN ids[batch_size];
END $$;
