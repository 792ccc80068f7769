-- What your site and your staff call. Each is safe to call twice.

CREATE FUNCTION lock_invoice(invoice text) RETURNS invoices
LANGUAGE plpgsql AS $$
DECLARE
    i invoices;
BEGIN
    SELECT * INTO i FROM invoices WHERE key = invoice FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'there is no invoice %; give a key such as invoice/2026-10/42', invoice;
    END IF;
    RETURN i;
END $$;

-- Saves a customer's new card, and tries it on each unpaid invoice.
CREATE PROCEDURE change_card(account bigint, card text)
LANGUAGE plpgsql AS $$
DECLARE
    a accounts;
    i invoices;
BEGIN
    -- The count goes into the retry's key. So a second click adds nothing, and going back to an earlier card tries it again.
    UPDATE accounts SET payment_method = card, card_changes = card_changes + (payment_method <> card)::integer
    WHERE id = account RETURNING * INTO a;
    IF NOT FOUND THEN
        RAISE 'there is no account %', account;
    END IF;
    FOR i IN SELECT * FROM invoices WHERE account_id = account AND NOT paid LOOP
        IF EXISTS (SELECT FROM outbox.messages WHERE dedupe_key = i.key AND state = 'failed') THEN
            -- Stripe refused the request itself, as for a card that was removed, so there is nothing to retry.
            PERFORM outbox.put(i.key, 'billing', charge(a, i.cents), on_conflict => 'replace');
        ELSE
            -- A retry confirms the charge's own PaymentIntent, which Stripe pays at most once.
            PERFORM outbox.put(format('%s/card/%s/%s', i.key, a.card_changes, card), 'billing',
                               json_build_object('retry_of', i.key, 'payment_method', card));
        END IF;
    END LOOP;
END $$;

-- Records that the whole of an invoice arrived by bank transfer, and stops its charge.
CREATE PROCEDURE record_transfer(invoice text)
LANGUAGE plpgsql AS $$
DECLARE
    i invoices := lock_invoice(invoice);
BEGIN
    UPDATE invoices SET by_transfer = cents WHERE key = i.key;
    PERFORM send_receipt(i);
    -- A void waits for a charge that has not been tried yet, and so would let it take the money first.
    PERFORM outbox.cancel(dedupe_key) FROM outbox.messages WHERE dedupe_key = i.key AND state = 'pending';
    -- If the card has paid too, the void comes back already_paid, and books.sql refunds the card.
    PERFORM outbox.put(i.key || '/void', 'billing', json_build_object('void_of', i.key));
END $$;

-- Gives back some of a card payment, or with no amount all that is left. The ticket
-- names this refund, so a second click adds nothing and a second refund needs another.
CREATE PROCEDURE refund(invoice text, ticket text, amount bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    i    invoices := lock_invoice(invoice);
    rest bigint := i.cents - i.credited;
BEGIN
    IF outbox.put(i.key || '/refund/' || ticket, 'billing', json_strip_nulls(json_build_object('refund_of', i.key, 'amount', amount))) = 'same' THEN
        RETURN;
    END IF;
    -- An error takes the message back too.
    IF i.by_card = 0 OR i.by_transfer > 0 OR i.paid_out > 0 THEN
        RAISE '% is unpaid, or was settled by transfer, so there is nothing to refund to a card', i.key;
    ELSIF coalesce(amount, rest) NOT BETWEEN 1 AND rest THEN
        RAISE 'cannot refund % of %, which has % left', dollars(coalesce(amount, rest)), i.key, dollars(rest);
    END IF;
    UPDATE invoices SET credited = credited + coalesce(amount, rest) WHERE key = i.key;
END $$;
