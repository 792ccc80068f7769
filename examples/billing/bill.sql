-- The monthly run.

CREATE FUNCTION charge(a accounts, cents bigint) RETURNS json
RETURN json_build_object('amount', cents, 'currency', 'usd', 'customer', a.stripe_customer, 'payment_method', a.payment_method);

-- Bills every active subscription for the month that a day is in, and returns how many it billed.
-- It is one transaction, so a run that dies leaves nothing, not even its claim.
CREATE FUNCTION bill(day date DEFAULT now() AT TIME ZONE 'UTC') RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    period  text := to_char(day, 'YYYY-MM');
    attempt integer := outbox.claim_run('bill', period, '1 hour');
    billed  integer := 0;
    a       accounts;
    invoice text;
BEGIN
    IF attempt IS NULL THEN
        RETURN 0; -- The month is billed already.
    END IF;

    -- The lock makes change_card wait, so that it finds the new invoice.
    FOR a IN SELECT * FROM accounts WHERE id IN (SELECT account_id FROM subscriptions WHERE active) ORDER BY id FOR SHARE LOOP
        -- The key names the month and the account, and nothing that varies between runs.
        invoice := format('invoice/%s/%s', period, a.id);
        CONTINUE WHEN EXISTS (SELECT FROM invoices WHERE key = invoice AND paid);

        -- After "dispatcher job rerun", this corrects the charges that were not made, and leaves the rest.
        IF outbox.put(invoice, 'billing', charge(a, a.monthly_cents), on_conflict => 'replace') IN ('inserted', 'replaced') THEN
            INSERT INTO invoices (key, account_id, cents) VALUES (invoice, a.id, a.monthly_cents)
            ON CONFLICT (key) DO UPDATE SET cents = excluded.cents;
            billed := billed + 1;
        END IF;
    END LOOP;

    PERFORM outbox.finish_run('bill', period, attempt, billed);
    RETURN billed;
END $$;
