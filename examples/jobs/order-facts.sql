-- Copies new and changed orders into order_facts, from where the last run stopped.
\set ON_ERROR_STOP on

BEGIN;
-- Runs take turns from here, and the position commits with the work.
SELECT last_at, last_id FROM outbox.lock_watermark('order-facts') \gset

WITH changed AS (
    SELECT id, cents, updated_at FROM orders
    WHERE (updated_at, id) > (:'last_at', :'last_id'::bigint)
      -- Rows commit out of order. Wait for longer than any transaction that writes orders.
      AND updated_at < now() - interval '5 minutes'
), copied AS (
    INSERT INTO order_facts (order_id, cents) SELECT id, cents FROM changed
    ON CONFLICT (order_id) DO UPDATE SET cents = excluded.cents
)
SELECT outbox.advance_watermark('order-facts', updated_at, id)
FROM (SELECT * FROM changed ORDER BY updated_at DESC, id DESC LIMIT 1) newest;
COMMIT;
