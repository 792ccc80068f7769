-- A charge's row follows its intent, whoever moved that: a follow-up, or the customer.

-- Keeps the refunds that a read showed. Reads can be recorded out of order, so a refund
-- only moves forward: from pending to succeeded, and from either to failed.
CREATE OR REPLACE FUNCTION outbox.note_refunds(charge bigint, seen json) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    course CONSTANT text[] := '{pending,succeeded,failed}';
BEGIN
    INSERT INTO outbox.refunds AS r (charge_id, provider_id, amount, state, key_hash)
    SELECT DISTINCT ON (s.id) charge, s.id, s.amount, s.state, s.key_hash
    FROM json_to_recordset(seen) s (id text, amount bigint, state text, key_hash text) ORDER BY s.id
    ON CONFLICT (charge_id, provider_id) DO UPDATE SET state = excluded.state
    WHERE array_position(course, excluded.state) > array_position(course, r.state);
END $$;

-- Applies what a read of a charge's intent showed. `seen` is a senders.Sighting.
--
-- The read may be old by now, so only paid and cancelled are taken as final. A charge
-- that becomes processing has looks of its own, which correct it if need be.
--
-- It has its caller's rights, since its update fires the application's triggers. It fails
-- at once if the charge's row must be written and is locked.
CREATE OR REPLACE FUNCTION outbox.follow_payment(charge bigint, seen json) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '500ms' AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    status text := seen ->> 'status';
    intent text := seen ->> 'intent';
    m      record;
BEGIN
    SELECT state, provider_id INTO m FROM outbox.messages WHERE id = charge;
    IF NOT FOUND OR m.provider_id <> intent THEN
        RETURN;
    END IF;
    IF (m.state, status) IN (('declined', 'paid'), ('declined', 'processing'), ('processing', 'paid'))
       OR (m.provider_id IS NULL AND m.state = ANY ('{sent,declined}')) THEN
        SELECT state, payload IS NULL AS erased INTO m FROM outbox.messages WHERE id = charge FOR NO KEY UPDATE NOWAIT;
        PERFORM FROM outbox.queue WHERE message_id = charge FOR UPDATE NOWAIT;
        UPDATE outbox.messages SET provider_id = intent WHERE id = charge AND provider_id IS NULL;

        IF status = 'paid' AND m.state = ANY ('{declined,processing}') THEN
            UPDATE outbox.messages
            SET state = 'sent', sent_at = moment, finished_at = moment, doubt_since = NULL, error_code = NULL, last_error = NULL
            WHERE id = charge;
            DELETE FROM outbox.frozen WHERE message_id = charge;
        ELSIF status = 'processing' AND m.state = 'declined' THEN
            -- Its looks need a request to compare the intent with, and an erased payload cannot give one.
            IF m.erased THEN
                PERFORM outbox.freeze(charge, decode(seen ->> 'request', 'base64'), NULL);
            END IF;
            UPDATE outbox.messages SET state = 'processing', finished_at = NULL, doubt_since = moment, error_code = NULL, last_error = NULL
            WHERE id = charge;
        END IF;
        INSERT INTO outbox.journal (message_id, kind, outcome, provider_id, detail)
        VALUES (charge, 'look', 'match', intent, 'its PaymentIntent is ' || status);
    ELSIF m.state = 'unknown' OR (m.state = 'processing' AND status <> 'processing') THEN
        PERFORM outbox.hurry(ARRAY[charge]);
    END IF;

    -- A charge in one of these states may yet get another intent.
    IF status = 'canceled' AND m.state <> ALL ('{pending,failed,cancelled}') THEN
        UPDATE outbox.charges SET closed_at = moment WHERE message_id = charge AND closed_at IS NULL;
        PERFORM outbox.plan_retry(charge);
    END IF;
    IF seen -> 'refunds' IS NOT NULL THEN
        PERFORM outbox.note_refunds(charge, seen -> 'refunds');
    END IF;
END $$;

-- One row for each charge. Until a worker has been through one, its payload gives the figures.
-- The view spells out outbox.has_trait and outbox.is_voided, so that reading it takes no right to them.
CREATE OR REPLACE VIEW outbox.payments AS
SELECT m.dedupe_key, m.destination, m.state::text AS state, p.customer, p.amount, p.currency, p.account, m.provider_id, m.sent_at,
       -- A refund that a person resolved as sent may or may not be among those that the provider
       -- has shown. Adding the two sums could count it twice, so the larger stands.
       least(coalesce(p.amount, 0), greatest(
             (SELECT coalesce(sum(r.amount), 0) FROM outbox.refunds r WHERE r.charge_id = m.id AND r.state = 'succeeded'),
             (SELECT sum(coalesce(
                         (SELECT sum(CASE r.state WHEN 'succeeded' THEN r.amount ELSE 0 END) FROM outbox.refunds r
                          WHERE r.charge_id = m.id AND (r.provider_id = x.provider_id OR r.key_hash = f.key_hash)),
                         f.amount, p.amount))
              FROM outbox.follow_ups f, LATERAL (SELECT * FROM outbox.messages WHERE id = f.message_id OFFSET 0) x
              WHERE f.charge_key = m.dedupe_key AND f.kind = 'refund' AND x.destination = m.destination AND x.state = 'sent'))
       )::bigint AS refunded,
       c.disputed_at,
       (SELECT d.next_try_at FROM outbox.declines d
        WHERE d.charge_id = m.id AND NOT EXISTS (
            SELECT FROM outbox.follow_ups f, LATERAL (SELECT * FROM outbox.messages WHERE id = f.message_id OFFSET 0) x
            WHERE f.charge_key = m.dedupe_key AND f.kind = 'void' AND x.destination = m.destination AND x.state <> 'cancelled')
       ) AS next_try_at
FROM outbox.messages m
LEFT JOIN outbox.charges c ON c.message_id = m.id
-- PostgreSQL cannot decode every \u escape, and these fields need none, so each is made another escape.
CROSS JOIN LATERAL (SELECT replace(m.payload::text, E'\\u', E'\\/')::json AS fields) raw
CROSS JOIN LATERAL (
    SELECT coalesce(c.customer, btrim(fields ->> 'customer')) AS customer,
           coalesce(c.amount, substring(btrim(fields ->> 'amount') FROM '^[0-9]{1,18}$')::bigint) AS amount,
           coalesce(c.currency, lower(btrim(fields ->> 'currency'))) AS currency,
           nullif(coalesce(c.account, btrim(fields ->> 'stripe_account')), '') AS account
) p
WHERE (c.message_id IS NOT NULL
       OR m.destination IN (SELECT destination FROM outbox.lanes WHERE traits ->> 'type' = type AND traits -> 'moves_money' = 'true'))
  AND NOT EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = m.id);
