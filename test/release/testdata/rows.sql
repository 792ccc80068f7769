-- What a producer stores before the upgrade. The fakes choose a message's fate
-- by the start of its key, or by its payment method.

INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES
    ('declined/billing', 'billing', '{"amount": 100, "currency": "usd", "customer": "cus_2", "payment_method": "pm_card_chargeDeclined"}'),
    ('processing/billing', 'billing', '{"amount": 200, "currency": "usd", "customer": "cus_2", "payment_method": "pm_processing"}'),
    ('unknown/billing', 'billing', '{"amount": 300, "currency": "usd", "customer": "cus_2", "payment_method": "pm_card_visa"}'),
    ('unknown/email', 'email', '{"to": "bo@acme.test", "subject": "Unknown", "text": "Hello"}'),
    ('unverified/email', 'email', '{"from": "a@other.test", "to": "bo@acme.test", "subject": "Unverified", "text": "Hello"}'),
    ('failed/email', 'email', '{}'),
    ('cancelled/email', 'email', '{"to": "bo@acme.test", "subject": "Cancelled", "text": "Hello"}'),
    ('throttled/busy', 'busy', '{}'),
    ('waiting/paused', 'paused', '{}'),
    ('waiting/unserved', 'unserved', '{}'),
    ('odd key é.%', 'crm', '"é"');
SELECT outbox.cancel('cancelled/email');

INSERT INTO outbox.messages (dedupe_key, destination, payload, ordering_key, send_after) VALUES
    ('ordered/future', 'crm', '1', 'order-1', now() + '1 day'),
    ('ordered/parked', 'crm', '2', 'order-1', NULL);

-- Every field that a payload may have, for the comparison of requests.
INSERT INTO outbox.messages (dedupe_key, destination, priority, send_before, traceparent, payload)
SELECT 'full/' || destination, destination, 1, now() + '1 day', '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01', payload::json
FROM (VALUES
    ('billing', '{"amount": "2500", "currency": "EUR", "customer": "cus_3", "payment_method": "pm_card_visa",
        "description": "Café & <more>", "metadata": {"order": 7, "gift": true, "note": "a=b"}, "receipt_email": "ana@acme.test",
        "statement_descriptor_suffix": "OCTOBER", "mandate": "mandate_1", "stripe_account": "acct_1",
        "application_fee_amount": 100, "on_behalf_of": "acct_2", "transfer_data": {"destination": "acct_2", "amount": 2000}}'),
    ('email', '{"from": "\"Acme, Inc.\" <hi@acme.test>", "to": "Zoë <zoe@acme.test>, bo@acme.test", "cc": ["cy@acme.test"],
        "bcc": "di@acme.test", "replyTo": "help@acme.test", "subject": "Café & <more>", "text": "", "html": "<p>Hello</p>",
        "headers": {"X-Order": 7, "X-Kind": "a"}, "tags": {"plan": "pro", "cohort": 3},
        "attachments": [{"filename": "a.txt", "content": "aGk=", "content_type": "text/plain", "content_id": "a"}]}'),
    ('crm', '{ "b":1.50,  "a": "\u00e9 é <&>" }')
) m (destination, payload);

SELECT outbox.rotate_secret('ep_rotating', '24 hours');
INSERT INTO outbox.events (dedupe_key, type, tenant, data) VALUES ('event', 'invoice.paid', 'acme', '{"invoice":  4182}');
UPDATE outbox.endpoints SET disabled_at = now(), disabled_reason = 'unpaid' WHERE id = 'ep_disabled';

SELECT outbox.fail_run('nightly', '2020-01-02', outbox.claim_run('nightly', '2020-01-02', '1 hour'), 'out of memory');
SELECT outbox.claim_run('nightly', '2020-01-03', '1 hour');
SELECT outbox.advance_watermark('rollup', '2020-01-01 00:00Z', 42::bigint);
