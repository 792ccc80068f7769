-- The events of a payment: its disputes and its refunds.

-- Records a dispute that a read has shown.
CREATE OR REPLACE FUNCTION outbox.note_dispute(charge bigint, detail jsonb, opened_at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF outbox.note_event(charge, 'charge.disputed', detail ->> 'id', detail, opened_at) THEN
        -- A charge that was imported as finished has no row yet.
        PERFORM outbox.keep_charge(id, payload) FROM outbox.messages
        WHERE id = charge AND NOT EXISTS (SELECT FROM outbox.charges WHERE message_id = charge);
        UPDATE outbox.charges SET disputed_at = least(disputed_at, coalesce(opened_at, clock_timestamp())) WHERE message_id = charge;
    END IF;
END $$;

-- Turns what any read shows of a refund into an event. A refund only moves forward, so
-- each comes once. A failure is told of the message that asked for the refund, or of the
-- charge if it was made by hand.
CREATE OR REPLACE FUNCTION outbox.refund_moved() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    asked   record;
    subject bigint;
BEGIN
    SELECT x.id, x.state INTO asked
    FROM outbox.follow_ups f, LATERAL (SELECT * FROM outbox.messages WHERE id = f.message_id OFFSET 0) x
    WHERE f.charge_key = (SELECT dedupe_key FROM outbox.messages WHERE id = NEW.charge_id) AND f.kind = 'refund'
      AND coalesce(x.provider_id = NEW.provider_id, f.key_hash = NEW.key_hash);
    IF asked.state = ANY ('{processing,unknown}') THEN
        PERFORM outbox.hurry(ARRAY[asked.id]);
    END IF;

    subject := coalesce(CASE WHEN NEW.state = 'failed' THEN asked.id END, NEW.charge_id);
    -- This can be part of a batch of results, which never waits for an application.
    PERFORM FROM outbox.messages WHERE id = subject FOR NO KEY UPDATE NOWAIT;
    PERFORM outbox.note_event(
        subject, CASE NEW.state WHEN 'failed' THEN 'refund.failed' ELSE 'charge.refunded' END, NEW.provider_id,
        jsonb_strip_nulls(jsonb_build_object(
            'id', NEW.provider_id, 'amount', NEW.amount,
            'currency', (SELECT currency FROM outbox.charges WHERE message_id = NEW.charge_id))));
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER refund_moved AFTER INSERT OR UPDATE OF state ON outbox.refunds
FOR EACH ROW WHEN (NEW.state <> 'pending')
EXECUTE FUNCTION outbox.refund_moved();
