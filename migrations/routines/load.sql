-- Loading: reading what a claim leaves out, once its leases are committed.

-- The ledger's columns and the body of leased messages. Without `texts` it leaves out the rows' own
-- texts, and escapes their keys. It is one query and has no SET clause, so that PostgreSQL inlines
-- it, and sends each row as it is read.
CREATE OR REPLACE FUNCTION outbox.load_leased(ids bigint[], tokens bigint[], texts boolean) RETURNS SETOF outbox.loaded
LANGUAGE sql STABLE AS $$
    SELECT m.id, CASE WHEN texts THEN m.dedupe_key ELSE encode(convert_to(m.dedupe_key, 'SQL_ASCII'), 'escape') END, m.state::text,
           m.priority, m.ordering_key IS NOT NULL, m.created_at, m.send_after, m.send_before,
           m.due_since, m.doubt_since, CASE WHEN texts THEN m.traceparent END, CASE WHEN texts THEN m.provider_id END,
           m.send_before IS NOT NULL AND (
               SELECT count(*) > 0 FROM outbox.journal WHERE message_id = m.id AND outcome = 'doubt'),
           m.error_code IS NOT DISTINCT FROM 'key_remembered',
           m.attempts > 0 AND m.provider_id IS NULL AND (
               SELECT count(*) > 0 FROM outbox.journal WHERE message_id = m.id AND outcome = 'replace' AND provider_id IS NOT NULL),
           f.credential, f.request, CASE WHEN f.request IS NULL AND texts THEN m.payload::text END
    FROM outbox.messages m
    LEFT JOIN LATERAL (SELECT request, credential FROM outbox.frozen WHERE message_id = m.id OFFSET 0) f ON true
    -- An id may have passed to another message since the claim. The lease cannot.
    WHERE m.id = ANY (ARRAY(SELECT message_id FROM outbox.queue WHERE message_id = ANY (ids) AND lease_id = ANY (tokens)))
$$;

-- The same with a plan that is kept, since planning takes far longer than reading a few rows. It
-- copies its result before sending it, and so is not for many bytes. The planner's settings are
-- there for the same reason as in outbox.claim_due.
CREATE OR REPLACE FUNCTION outbox.load_small(ids bigint[], tokens bigint[], texts boolean) RETURNS SETOF outbox.loaded
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM outbox.load_leased(ids, tokens, texts);
END $$;
