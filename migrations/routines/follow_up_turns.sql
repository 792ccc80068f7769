-- Follow-ups wait for their charge, and then run one at a time. follow_ups.sql says what they are.

-- Whether a message may make its request now. It is false only for a follow-up that has
-- lost its turn since its look, and for a retry of a charge that was voided.
CREATE OR REPLACE FUNCTION outbox.may_follow(id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f outbox.follow_ups;
BEGIN
    SELECT * INTO f FROM outbox.follow_ups WHERE message_id = id;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    RETURN f.has_turn AND (f.kind <> 'retry' OR NOT outbox.is_voided(outbox.charge_followed(id)));
END $$;

-- Why a message cannot follow the one that it names, or null if it can.
CREATE OR REPLACE FUNCTION outbox.follow_up_fault(m outbox.messages, charge outbox.messages) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE
        WHEN charge.id IS NULL THEN 'no message has this key; give the dedupe_key of a charge'
        WHEN charge.destination <> m.destination
            THEN format('that message went to the destination %s; send this one there too', charge.destination)
        WHEN EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = charge.id)
            THEN 'that message is a retry, a void or a refund; give the key of the charge itself'
        WHEN outbox.is_copied(charge.id) THEN 'that charge came with a copy of the database, and no request is made about it'
        WHEN charge.state = 'pending' AND charge.ordering_key = m.ordering_key AND charge.id > m.id
            THEN 'that charge comes later under the same ordering_key, so each would wait for the other; insert the charge first'
    END;
END $$;

-- The key of the follow-up that one must wait for, if there is any. That is the one with the turn,
-- while it may be making a request. Failing that, it is an older one that is ready to go. A retry
-- keeps the turn while it is processing, or it would take the next one's payment for its own.
CREATE OR REPLACE FUNCTION outbox.follow_up_ahead(follow_up bigint, charge bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    RETURN (
        SELECT CASE WHEN f.id <> follow_up THEN f.dedupe_key END
        FROM outbox.follow_ups_of(charge) f,
             LATERAL (SELECT * FROM outbox.queue WHERE message_id = f.id OFFSET 0) q,
             LATERAL (SELECT f.has_turn AND (f.state <> 'processing' OR f.kind = 'retry')
                             AND (f.in_doubt OR q.lease_id IS NOT NULL OR (q.permit_until > moment) IS TRUE) AS busy) b
        WHERE busy OR f.id = follow_up OR (f.state = 'pending' AND q.rank < 4 AND coalesce(f.send_after <= moment, true)
                                           AND f.error_code IS DISTINCT FROM 'needs_approval')
        ORDER BY busy DESC, f.id LIMIT 1);
END $$;

-- What a follow-up must wait for, in words, or null if it may go.
CREATE OR REPLACE FUNCTION outbox.follow_up_waits_for(follow_up bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    m record;
    c record;
BEGIN
    SELECT state, doubt_since INTO m FROM outbox.messages WHERE id = follow_up;
    SELECT id, state, dedupe_key INTO c FROM outbox.messages WHERE id = (SELECT outbox.charge_followed(follow_up));
    -- A retry that is in doubt may be the very reason why its charge is processing.
    IF c.state = ANY ('{pending,unknown}') OR (c.state = 'processing' AND m.doubt_since IS NULL) THEN
        RETURN format('the charge %s, which is %s', c.dedupe_key, c.state);
    END IF;
    -- One that is processing or unknown is only looked at, and needs no turn.
    RETURN CASE WHEN m.state = 'pending' THEN outbox.follow_up_ahead(follow_up, c.id) || ', which follows the same charge' END;
END $$;

-- Gives a leased follow-up its turn, and returns what its look needs to know of the charge.
-- Otherwise it returns a fault of the payload, or what the follow-up waits for.
CREATE OR REPLACE FUNCTION outbox.take_follow_up_turn(
    follow_up bigint, its_kind text, key text, its_amount bigint,
    OUT fault text, OUT waits_for text, OUT charge_state text, OUT intent text, OUT charge json, OUT voided boolean, OUT tries jsonb
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET lock_timeout = '500ms' AS $$
DECLARE
    m outbox.messages;
    c outbox.messages;
BEGIN
    PERFORM outbox.link_follow_up(follow_up, its_kind, key, its_amount);
    -- Of two follow-ups of one charge, the later to come here sees both rows, and so waits for the other.
    PERFORM FROM outbox.follow_ups WHERE charge_key = key ORDER BY message_id FOR UPDATE;
    -- A retry or a replace of the charge that is not yet committed has not seen this follow-up.
    PERFORM FROM outbox.messages WHERE dedupe_key = key AND (state = ANY ('{failed,cancelled}')) IS TRUE FOR SHARE NOWAIT;
    SELECT * INTO m FROM outbox.messages WHERE id = follow_up;
    SELECT * INTO c FROM outbox.messages WHERE dedupe_key = key;

    fault := outbox.follow_up_fault(m, c);
    IF fault IS NOT NULL THEN
        RETURN;
    END IF;
    waits_for := outbox.follow_up_waits_for(follow_up);
    IF waits_for IS NOT NULL THEN
        RETURN;
    END IF;
    IF m.state = 'pending' THEN
        UPDATE outbox.follow_ups SET has_turn = false WHERE charge_key = key AND has_turn AND message_id <> m.id;
        UPDATE outbox.follow_ups SET has_turn = true WHERE message_id = m.id AND NOT has_turn;
    END IF;

    -- An imported charge has been through no worker, and an older release kept no declines.
    IF c.state <> ALL ('{failed,cancelled}') THEN
        IF NOT EXISTS (SELECT FROM outbox.charges WHERE message_id = c.id) THEN
            PERFORM outbox.keep_charge(c.id, c.payload);
        END IF;
        IF c.state = 'declined' THEN
            PERFORM outbox.note_first_decline(c, c.finished_at);
        END IF;
    END IF;
    SELECT json_build_object('customer', customer, 'amount', amount, 'currency', currency, 'account', account)
    INTO charge FROM outbox.charges WHERE message_id = c.id;
    IF charge IS NULL AND c.state <> ALL ('{failed,cancelled}') THEN
        fault := 'that message has no amount, currency and customer on record, so it is not a charge';
    END IF;
    charge_state := c.state;
    intent := c.provider_id;
    IF c.state = ANY ('{failed,cancelled}') THEN
        -- A replace or a resolve takes the id off the row, though the intent can still be paid.
        intent := coalesce(intent, (
            SELECT provider_id FROM outbox.journal WHERE message_id = c.id AND provider_id IS NOT NULL ORDER BY at DESC LIMIT 1));
        charge := coalesce(charge, json_build_object(
            'customer', outbox.payload_field(c.payload, 'customer'), 'account', outbox.payload_field(c.payload, 'stripe_account')));
    END IF;
    voided := outbox.is_voided(c.id);
    tries := (SELECT d.tries FROM outbox.declines d WHERE charge_id = c.id);
END $$;
