-- Which account a request went to. An idempotency key means nothing to another account,
-- so a message in doubt is sent again only with the same credential, or with one that
-- can read a witness: an object that the earlier credential made.

-- Stores the fingerprint of the credential that a leased message is sent with.
CREATE OR REPLACE FUNCTION outbox.note_credential(id bigint, token bigint, credential text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = '500ms' AS $$
DECLARE
    lane text := (SELECT destination FROM outbox.queue WHERE message_id = id AND lease_id = token FOR UPDATE);
BEGIN
    IF lane IS NULL THEN
        RETURN;
    END IF;
    UPDATE outbox.frozen f SET credential = note_credential.credential
    WHERE message_id = id AND f.credential IS DISTINCT FROM note_credential.credential;
    IF NOT EXISTS (SELECT FROM outbox.credentials WHERE destination = lane AND fingerprint = credential) THEN
        INSERT INTO outbox.credentials (destination, fingerprint) VALUES (lane, credential) ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- Makes a message's object the witness of the credential that made it.
CREATE OR REPLACE FUNCTION outbox.note_witness(lane text, credential text, id bigint, object_id text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
BEGIN
    UPDATE outbox.credentials
    SET provider_id = object_id, account = (SELECT account FROM outbox.charges WHERE message_id = id)
    WHERE destination = lane AND fingerprint = credential;
END $$;

-- The witness for a message's last request, if there is one.
--
-- The first release stored no credential. For its requests the witness is the message that
-- was sent nearest in time, of those that no credential with a fingerprint can have sent since.
CREATE OR REPLACE FUNCTION outbox.witness(id bigint, credential text) RETURNS TABLE (provider_id text, account text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- How many of the destination's messages are read on each side of this one.
    most_read CONSTANT integer := 1000;
    doubted  record;
    sent_by  timestamptz;
BEGIN
    SELECT m.destination, m.doubt_since INTO doubted FROM outbox.messages m WHERE m.id = witness.id;
    IF credential IS NOT NULL THEN
        RETURN QUERY
        SELECT c.provider_id, coalesce(c.account, '') FROM outbox.credentials c
        WHERE c.destination = doubted.destination AND c.fingerprint = credential AND c.provider_id IS NOT NULL;
        RETURN;
    END IF;

    SELECT greatest(doubted.doubt_since, coalesce(min(first_used_at), 'infinity')) INTO sent_by
    FROM outbox.credentials WHERE destination = doubted.destination;
    RETURN QUERY
    SELECT near.provider_id, coalesce((SELECT c.account FROM outbox.charges c WHERE c.message_id = near.id), '')
    FROM (
        (SELECT m.id, m.provider_id, m.sent_at FROM outbox.messages m
         WHERE m.destination = doubted.destination AND m.id < witness.id ORDER BY m.id DESC LIMIT most_read)
        UNION ALL
        (SELECT m.id, m.provider_id, m.sent_at FROM outbox.messages m
         WHERE m.destination = doubted.destination AND m.id > witness.id ORDER BY m.id LIMIT most_read)
    ) near
    WHERE near.provider_id IS NOT NULL AND near.sent_at <= sent_by
    ORDER BY near.sent_at > doubted.doubt_since, abs(date_part('epoch', near.sent_at) - date_part('epoch', doubted.doubt_since))
    LIMIT 1;
END $$;
