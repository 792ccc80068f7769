-- Tries last month's declined charges once more, or those of: psql -v period=2026-10
\set ON_ERROR_STOP on
-- Under "dispatcher job run" or "job catch-up", the runner has chosen the period and claimed it.
\set held ''
\getenv held DISPATCHER_ATTEMPT
\getenv period DISPATCHER_PERIOD
\if :{?period}
\else
    SELECT to_char(now() AT TIME ZONE 'UTC' - interval '1 month', 'YYYY-MM') AS period \gset
\endif

BEGIN;
SELECT attempt, attempt IS NOT NULL AS claimed
FROM coalesce(outbox.claim_run('billing-retry', :'period', '1 hour'), nullif(:'held', '')::integer) AS attempt \gset
\if :claimed
    -- A new key is a new charge, so only "declined" earns one. A first try that is
    -- pending, processing or unknown may yet take the money. Only some declines
    -- may be tried again: a stolen card, for one, must never be.
    INSERT INTO outbox.messages (dedupe_key, destination, payload)
    SELECT m.dedupe_key || '/try-2', 'billing',
           json_build_object('amount', i.cents, 'currency', 'usd',
                             'customer', a.stripe_customer, 'payment_method', a.payment_method)
    FROM invoices i
    JOIN accounts a ON a.id = i.account_id
    JOIN outbox.messages m ON m.dedupe_key = format('monthly-billing/%s/%s', i.period, a.id)
    WHERE i.period = :'period' AND m.state = 'declined'
      AND m.error_code IN ('insufficient_funds', 'generic_decline', 'try_again_later', 'processing_error', 'issuer_not_available')
      AND m.last_error !~ 'advice (do_not_try_again|confirm_card_data)'
    ON CONFLICT (dedupe_key) DO NOTHING;

    SELECT outbox.finish_run('billing-retry', :'period', :attempt, :ROW_COUNT);
\endif
COMMIT;
