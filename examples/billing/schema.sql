-- The application's own tables. Every amount is in US cents.

CREATE TABLE accounts (
    id              bigint PRIMARY KEY,
    email           text NOT NULL,
    stripe_customer text NOT NULL,
    payment_method  text NOT NULL,
    monthly_cents   bigint NOT NULL CHECK (monthly_cents > 0),
    card_changes    integer NOT NULL DEFAULT 0
);

CREATE TABLE invoices (
    key         text PRIMARY KEY, -- also the dedupe key of its one charge
    account_id  bigint NOT NULL REFERENCES accounts,
    billed_at   timestamptz NOT NULL DEFAULT now(),
    deadline    timestamptz,      -- set when the retries run out
    cents       bigint NOT NULL,
    credited    bigint NOT NULL DEFAULT 0, -- what we have promised to give back
    by_card     bigint NOT NULL DEFAULT 0,
    by_transfer bigint NOT NULL DEFAULT 0,
    refunded    bigint NOT NULL DEFAULT 0, -- what Stripe has given back
    paid_out    bigint NOT NULL DEFAULT 0, -- what we have given back in another way
    paid        boolean GENERATED ALWAYS AS (by_card + by_transfer > 0) STORED,
    -- Above zero, the customer owes us. Below zero, we owe the customer.
    balance     bigint GENERATED ALWAYS AS (cents - credited - by_card - by_transfer + refunded + paid_out) STORED
);

CREATE INDEX ON invoices (account_id);

-- A subscription ends at the deadline of an unpaid invoice. So a payment brings it back, however late.
CREATE VIEW subscriptions AS
SELECT id AS account_id, ends_at, coalesce(ends_at > now(), true) AS active
FROM accounts a, LATERAL (SELECT min(deadline) AS ends_at FROM invoices WHERE account_id = a.id AND NOT paid) unpaid;

CREATE FUNCTION dollars(cents bigint) RETURNS text
RETURN to_char(cents / 100.0, 'FM$999,999,990.00');

-- Emails an invoice's customer, once for each key. It uses enqueue, since put would
-- raise if the address had changed since the first time, and that would stop the feed.
CREATE FUNCTION email(i invoices, key text, subject text, body text) RETURNS void
LANGUAGE sql AS $$
    SELECT outbox.enqueue(key, 'email', json_build_object(
        'to', a.email, 'subject', subject, 'text', body || E'\n\nhttps://acme.test/' || i.key))
    FROM accounts a WHERE a.id = i.account_id
$$;

-- An invoice has one receipt, however it was paid and however often.
CREATE FUNCTION send_receipt(i invoices) RETURNS void
LANGUAGE sql AS $$
    SELECT email(i, i.key || '/receipt', 'Your receipt', format('Thank you for your payment of %s.', dollars(i.cents)))
$$;
