-- Invoices and charges every account for last month, or for: psql -v period=2026-10
\set ON_ERROR_STOP on
-- Under "dispatcher job run" or "job catch-up", the runner has chosen the period and claimed it.
\set held ''
\getenv held DISPATCHER_ATTEMPT
\getenv period DISPATCHER_PERIOD
\if :{?period}
\else
    SELECT to_char(now() AT TIME ZONE 'UTC' - interval '1 month', 'YYYY-MM') AS period \gset
\endif

-- One transaction: a run that dies leaves nothing, not even its claim.
BEGIN;
SELECT attempt, attempt IS NOT NULL AS claimed
FROM coalesce(outbox.claim_run('monthly-billing', :'period', '1 hour'), nullif(:'held', '')::integer) AS attempt \gset
\if :claimed
    INSERT INTO invoices (account_id, period, cents)
    SELECT id, :'period', monthly_cents FROM accounts WHERE monthly_cents > 0
    ON CONFLICT (account_id, period) DO NOTHING;

    -- The key names the job, the period and the account, and nothing that varies between runs.
    INSERT INTO outbox.messages (dedupe_key, destination, payload)
    SELECT format('monthly-billing/%s/%s', i.period, a.id), 'billing',
           json_build_object('amount', i.cents, 'currency', 'usd',
                             'customer', a.stripe_customer, 'payment_method', a.payment_method)
    FROM invoices i JOIN accounts a ON a.id = i.account_id
    WHERE i.period = :'period'
    ON CONFLICT (dedupe_key) DO NOTHING;

    SELECT outbox.finish_run('monthly-billing', :'period', :attempt, :ROW_COUNT);
\endif
COMMIT;
