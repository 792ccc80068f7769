-- Emails each account its orders of last week, or of: psql -v period=2026-W43
\set ON_ERROR_STOP on
-- Under "dispatcher job run" or "job catch-up", the runner has chosen the period and claimed it.
\set held ''
\getenv held DISPATCHER_ATTEMPT
\getenv period DISPATCHER_PERIOD
\if :{?period}
\else
    SELECT to_char(now() AT TIME ZONE 'UTC' - interval '7 days', 'IYYY-"W"IW') AS period \gset
\endif

BEGIN;
SELECT attempt, attempt IS NOT NULL AS claimed
FROM coalesce(outbox.claim_run('weekly-digest', :'period', '1 hour'), nullif(:'held', '')::integer) AS attempt \gset
\if :claimed
    -- The period picks the orders, not now(), so a late run writes the same email.
    INSERT INTO outbox.messages (dedupe_key, destination, priority, payload)
    SELECT format('weekly-digest/%s/%s', :'period', a.id), 'email', 3,
           json_build_object('to', a.email, 'subject', 'Your week', 'text', 'Orders placed: ' || count(*))
    FROM accounts a
    JOIN orders o ON o.account_id = a.id
    CROSS JOIN to_date(:'period', 'IYYY-"W"IW') AS monday
    WHERE o.placed_at AT TIME ZONE 'UTC' >= monday AND o.placed_at AT TIME ZONE 'UTC' < monday + 7
    GROUP BY a.id
    ON CONFLICT (dedupe_key) DO NOTHING;

    SELECT outbox.finish_run('weekly-digest', :'period', :attempt, :ROW_COUNT);
\endif
COMMIT;
