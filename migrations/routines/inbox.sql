-- The receiving side: which webhooks an application has handled. It needs no daemon.

-- True the first time that a source's id is seen. Call it in the handler's own
-- transaction: a concurrent duplicate waits here for that transaction, and goes
-- ahead only if it rolls back.
CREATE OR REPLACE FUNCTION outbox.receive(source text, webhook_id text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF coalesce(btrim(webhook_id), '') = '' OR octet_length(webhook_id) > 1024 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'webhook_id must be 1 to 1024 bytes; pass the webhook-id header';
    ELSIF coalesce(btrim(source), '') = '' OR octet_length(source) > 255 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'source must be 1 to 255 bytes; pass a name for the sender';
    END IF;
    INSERT INTO outbox.inbox (source, webhook_id) VALUES (source, webhook_id) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- Forgets the ids received longer ago than older_than, and returns how many.
CREATE OR REPLACE FUNCTION outbox.prune_inbox(older_than interval) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := clock_timestamp() - older_than;
    pruned bigint;
BEGIN
    IF older_than IS NULL OR older_than < '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'older_than must be zero or more, such as ''30 days''';
    END IF;
    DELETE FROM outbox.inbox WHERE received_at < cutoff;
    GET DIAGNOSTICS pruned = ROW_COUNT;
    RETURN pruned;
END $$;
