-- The feed's consumer: what happened at Stripe goes into the books, and to the customer.

CREATE FUNCTION book(o record) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    i invoices;
BEGIN
    SELECT * INTO i FROM invoices WHERE key = o.charge_key FOR UPDATE;
    IF NOT FOUND THEN
        RETURN; -- Something else made this charge.
    END IF;

    -- Stripe's total also has the refunds made in its dashboard, and loses one that fails later.
    IF o.kind = 'refund' OR o.event IN ('charge.refunded', 'refund.failed') THEN
        UPDATE invoices SET refunded = p.refunded FROM outbox.payments p WHERE key = i.key AND p.dedupe_key = i.key;
    END IF;

    CASE
    -- The charge is sent whoever paid it: the first try, a retry, or the customer by hand.
    WHEN o.kind = 'charge' AND o.event = 'message.sent' THEN
        UPDATE invoices SET by_card = cents WHERE key = i.key;
        PERFORM send_receipt(i);

    -- The email leaves the reason out: whoever holds a stolen card must not learn it.
    WHEN o.kind IN ('charge', 'retry') AND o.event = 'message.declined' AND NOT i.paid THEN
        PERFORM email(i, o.dedupe_key || '/declined', 'Your payment did not go through',
                      format('We could not take %s. Please pay the invoice, or give us another card.', dollars(i.cents)));

    -- An expired card gets no retry, so this can come at once. Everyone has a week all the same.
    WHEN o.event = 'charge.retries_exhausted' AND NOT i.paid THEN
        UPDATE invoices SET deadline = greatest(o.at, billed_at + interval '7 days') WHERE key = i.key RETURNING * INTO i;
        PERFORM email(i, i.key || '/ending', 'Your subscription is ending',
                      format('It ends on %s. Pay the invoice to keep it.', i.deadline::date));

    -- The card had paid before the transfer could stop it, so the customer has paid twice.
    WHEN o.kind = 'void' AND o.error_code = 'already_paid' THEN
        PERFORM outbox.enqueue(i.key || '/paid-twice', 'billing', json_build_object('refund_of', i.key, 'reason', 'duplicate'));

    WHEN o.kind = 'refund' AND o.event = 'message.sent' THEN
        PERFORM email(i, o.dedupe_key || '/refunded', 'Your refund', 'Your refund is on its way to your card.');

    -- A refund can fail at once, or weeks after it was sent. The balance shows what we still owe.
    WHEN (o.kind = 'refund' AND o.event = 'message.declined') OR o.event = 'refund.failed' THEN
        PERFORM email(i, i.key || '/refund-failed', 'We could not refund your card', 'Please tell us where to send the money.');

    ELSE
        NULL; -- What needs a person goes to one through "notify", in dispatcher.yaml.
    END CASE;
END $$;

-- Empties the feed. Outcomes go with the commit that books them, so a crash neither loses nor repeats one.
CREATE PROCEDURE keep_books()
LANGUAGE plpgsql AS $$
DECLARE
    outcome record;
BEGIN
    LOOP
        FOR outcome IN SELECT * FROM outbox.take_outcomes('books', 100) LOOP
            PERFORM book(outcome);
        END LOOP;
        EXIT WHEN NOT FOUND;
        COMMIT;
    END LOOP;
END $$;
