-- A message's history. outbox.journal has a row for each attempt, look and operator's
-- action. One attempt is kept elsewhere: the one that delivered a message that may
-- repeat is in that message's delivery columns, which saves most webhooks a journal row.
--
-- ROW(...) needs a value for every column, so a new column of the journal must be
-- added to both functions that build an entry.

-- The journal's entry for an attempt that delivered a message that may repeat.
CREATE OR REPLACE FUNCTION outbox.delivery_entry(id bigint, started_at timestamptz, attempt integer, duration_ms integer, status smallint)
RETURNS outbox.journal
LANGUAGE sql IMMUTABLE
RETURN ROW(id, started_at, attempt, duration_ms, status, false, 'attempt', 'sent', NULL, NULL, NULL, NULL, NULL)::outbox.journal;

-- The journal's entry for an attempt whose result was never recorded.
CREATE OR REPLACE FUNCTION outbox.lost_lease_entry(id bigint, started_at timestamptz, attempt integer) RETURNS outbox.journal
LANGUAGE sql IMMUTABLE
RETURN ROW(id, started_at, attempt, NULL, NULL, false, 'attempt', 'doubt',
           'lease_expired', 'no result was recorded before the lease ran out', NULL, NULL, NULL)::outbox.journal;

-- Whether a request for the message may have arrived with no answer heard.
CREATE OR REPLACE FUNCTION outbox.unanswered(id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM outbox.queue WHERE message_id = id AND started_at IS NOT NULL)
    OR EXISTS (SELECT FROM outbox.journal WHERE message_id = id AND outcome = 'doubt' AND http_status IS NULL);

-- Every attempt: those in the journal, the one in the delivery columns, and the one in flight.
CREATE OR REPLACE VIEW outbox.attempts AS
SELECT m.dedupe_key, m.destination, a.attempt, a.started_at, a.duration_ms, a.outcome,
       a.http_status, a.error_code, a.error, a.reply, a.provider_id, a.late
FROM outbox.messages m
CROSS JOIN LATERAL (
    SELECT j.attempt, j.at AS started_at, j.duration_ms, j.outcome, j.http_status,
           j.error_code, j.detail AS error, j.reply, j.provider_id, j.late
    FROM outbox.journal j
    WHERE j.message_id = m.id AND j.kind = 'attempt'
    UNION ALL
    SELECT m.attempts, m.delivery_at, m.delivery_ms, 'sent', m.delivery_status, NULL, NULL, NULL, NULL, false
    WHERE m.delivery_at IS NOT NULL
    UNION ALL
    SELECT q.attempts, q.started_at, NULL, 'in_flight', NULL, NULL, NULL, NULL, NULL, false
    FROM outbox.queue q
    WHERE q.message_id = m.id AND q.started_at IS NOT NULL
) a;
