-- The documented SQL, run on the rows that populate stores. A statement is one
-- line, and selects nothing that is random or depends on the clock.
-- As the producer: read results.
SELECT dedupe_key, destination, state, attempts, error_code, priority, ordering_key, provider_id IS NULL, sent_at IS NULL, finished_at IS NULL, last_error IS NULL, payload FROM outbox.messages WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1;
SELECT dedupe_key, destination, attempt, outcome, http_status, error_code, reply, late, provider_id IS NULL, error IS NULL FROM outbox.attempts WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1, started_at;
SELECT dedupe_key, destination, ordering_key, blocked_by, blocker_state FROM outbox.blocked ORDER BY 1;
SELECT destination, payload ->> 'type', (payload -> 'data')::jsonb - 'provider_id' FROM outbox.messages WHERE dedupe_key LIKE 'dispatcher-notify/%' ORDER BY payload -> 'data' ->> 'dedupe_key';

-- As the producer: add messages.
SELECT outbox.enqueue('new/literal', 'crm', '{"a":  1}');
SELECT outbox.enqueue('new/literal', 'email', '{"a": 2}');
SELECT outbox.enqueue('new/json', 'crm', '{"b":  1}'::json), outbox.enqueue('new/jsonb', 'crm', '{"b":  1}'::jsonb);
SELECT outbox.enqueue(dedupe_key => 'new/named', destination => 'crm', payload => '1'::text, send_after => '2100-01-01Z', send_before => '2100-01-02Z', priority => 3, ordering_key => 'order-1', traceparent => 'malformed');
SELECT outbox.enqueue('new/nulls', 'crm', '1', NULL, NULL, NULL, '', NULL);
SELECT outbox.enqueue('erased/email', 'email', '{}');
SELECT outbox.enqueue(repeat('k', 255), 'crm', '1');
SELECT outbox.enqueue(repeat('k', 256), 'crm', '1');
SELECT outbox.enqueue('', 'crm', '1');
SELECT outbox.enqueue(' space', 'crm', '1');
SELECT outbox.enqueue(E'tab\t.', 'crm', '1');
SELECT outbox.enqueue('new/bad', 'crm', 'not json');
SELECT outbox.enqueue('new/bad', 'crm', NULL::json);
SELECT outbox.enqueue('new/bad', 'crm', '1', priority => 4);
SELECT outbox.enqueue('new/bad', 'crm', to_json(repeat('x', 10485760)));
INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ('new/literal', 'crm', '1'), ('new/inserted', 'crm', '1') ON CONFLICT (dedupe_key) DO NOTHING;
INSERT INTO outbox.messages (dedupe_key, destination, payload) VALUES ('new/literal', 'crm', '1');
SELECT dedupe_key, destination, payload, state, attempts, send_after, send_before, priority, ordering_key, traceparent FROM outbox.messages WHERE dedupe_key LIKE 'new/%' ORDER BY id;
SELECT dedupe_key, blocked_by FROM outbox.blocked ORDER BY 1;
INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at) VALUES ('new/old', 'crm', '1', now());
UPDATE outbox.messages SET payload = '1';
DELETE FROM outbox.messages;
SELECT outbox.receive('acme', 'by a producer');

-- As the producer: retry a message in every state.
SELECT dedupe_key, outbox.retry(dedupe_key) FROM (SELECT dedupe_key FROM outbox.messages WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1) m;
SELECT dedupe_key, state, attempts, error_code, sent_at IS NULL, finished_at IS NULL FROM outbox.messages WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1;
SELECT attempt, outcome, http_status FROM outbox.attempts WHERE dedupe_key = 'sent/crm';
SELECT outbox.retry(key => 'no such key'), outbox.retry(NULL), outbox.retry('failed/email');

-- As the producer: cancel a message in every state.
SELECT dedupe_key, outbox.cancel(dedupe_key) FROM (SELECT dedupe_key FROM outbox.messages WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1) m;
SELECT dedupe_key, state, attempts, error_code, finished_at IS NULL FROM outbox.messages WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1;
SELECT outbox.cancel(key => 'no such key'), outbox.cancel(NULL);

-- As the producer: erase an event, and a message in every state.
SELECT outbox.erase(key => 'event'), outbox.erase('event'), outbox.erase('no such key'), outbox.erase(NULL);
SELECT dedupe_key, type, tenant, data FROM outbox.events;
SELECT dedupe_key, outbox.erase(dedupe_key) FROM (SELECT dedupe_key FROM outbox.messages WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1) m;
SELECT dedupe_key, state, error_code, payload IS NULL, last_error IS NULL, provider_id IS NULL FROM outbox.messages WHERE dedupe_key NOT LIKE 'dispatcher-notify/%' ORDER BY 1;
SELECT dedupe_key, error_code, error, reply FROM outbox.attempts WHERE dedupe_key = 'declined/billing';
SELECT outbox.retry('failed/email'), outbox.retry('sent/crm');

-- As the owner: edit and import.
UPDATE outbox.messages SET payload = '{"mended": true}' WHERE dedupe_key = 'failed/email';
UPDATE outbox.messages SET destination = 'crm' WHERE dedupe_key = 'waiting/unserved';
UPDATE outbox.messages SET destination = 'crm' WHERE dedupe_key = 'doubt/billing';
UPDATE outbox.messages SET dedupe_key = 'renamed' WHERE dedupe_key = 'sent/email';
UPDATE outbox.messages SET state = 'pending', sent_at = NULL WHERE dedupe_key = 'sent/billing';
UPDATE outbox.messages SET state = 'pending', sent_at = NULL WHERE dedupe_key = 'sent/email';
UPDATE outbox.messages SET state = 'pending', sent_at = NULL WHERE dedupe_key = 'sent/crm';
UPDATE outbox.messages SET state = 'failed' WHERE dedupe_key = 'doubt/email';
INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at, state, sent_at) VALUES ('imported', 'billing', '{"amount": 700, "currency": "USD", "customer": "cus_9"}', '2020-01-01Z', 'sent', '2020-01-02Z') RETURNING finished_at;
SELECT outbox.erase('imported');
SELECT dedupe_key, amount, currency, customer, account FROM outbox.charges JOIN outbox.messages ON id = message_id ORDER BY 1;
DELETE FROM outbox.messages WHERE dedupe_key = 'sent/email';
SELECT outbox.enqueue('sent/email', 'email', '{}');

-- As the dispatcher: what it may not do.
DELETE FROM outbox.messages;
CREATE TABLE outbox.extra ();

-- As the producer: endpoints and events.
SELECT id, tenant, event_types, disabled_at IS NULL, disabled_reason FROM outbox.endpoints ORDER BY 1;
INSERT INTO outbox.endpoints (url, tenant) VALUES ('https://hooks.acme.test/in', 'other') RETURNING id ~ '^ep_\w+$', left(secret, 6), length(secret);
INSERT INTO outbox.endpoints (id, url, tenant, event_types) VALUES ('ep_typed', 'https://hooks.acme.test/in', 'acme', '{a}'), ('ep_none', 'https://hooks.acme.test/in', 'acme', '{}'), ('ep_global', 'https://hooks.acme.test/in', NULL, NULL);
INSERT INTO outbox.endpoints (id, url) VALUES ('bad', 'https://hooks.acme.test/in');
INSERT INTO outbox.endpoints (url) VALUES ('https://user:password@hooks.acme.test/in');
INSERT INTO outbox.endpoints (url, secret) VALUES ('https://hooks.acme.test/in', 'whsec_c2hvcnQ=');
UPDATE outbox.endpoints SET id = 'ep_renamed' WHERE id = 'ep_typed';
INSERT INTO outbox.events (dedupe_key, type, tenant, data, ordering_key) VALUES ('new/a', 'a', 'acme', '{"n":  1}', 'k'), ('new/b', 'b', 'acme', '2', 'k'), ('new/c', 'a', NULL, '3', NULL), ('event', 'a', 'acme', '4', NULL) ON CONFLICT (dedupe_key) DO NOTHING;
INSERT INTO outbox.events (dedupe_key, type, data) VALUES (repeat('k', 201), 'a', '1');
INSERT INTO outbox.events (dedupe_key, type, data) VALUES ('new/d', 'a', NULL);
SELECT dedupe_key, blocked_by FROM outbox.blocked ORDER BY 1;
DELETE FROM outbox.endpoints WHERE id = 'ep_plain';
SELECT dedupe_key, destination, payload, ordering_key, state, error_code FROM outbox.messages WHERE dedupe_key LIKE '%#%' ORDER BY 1;
SELECT outbox.retry('new/a#ep_plain'), outbox.retry('event#ep_rotating');
SELECT left(outbox.rotate_secret('ep_typed'), 6), length(outbox.rotate_secret(id => 'ep_none', overlap => '0'));
SELECT id, previous_secret <> secret, round(extract(epoch FROM previous_secret_until - now()) / 3600) FROM outbox.endpoints WHERE id IN ('ep_typed', 'ep_none') ORDER BY 1;
SELECT outbox.rotate_secret('ep_missing', '1 hour');
SELECT outbox.rotate_secret('ep_typed', '-1 hour');

-- As the receiver: the inbox.
SELECT outbox.receive('acme', 'stored'), outbox.receive('other', 'stored'), outbox.receive(source => 'acme', webhook_id => 'Stored'), outbox.receive('acme', 'Stored');
SELECT outbox.receive('acme', ' ');
SELECT outbox.receive(NULL, 'id');
SELECT outbox.receive('acme', repeat('i', 1025));
SELECT outbox.prune_inbox('30 days');
SELECT outbox.prune_inbox(older_than => '0');
SELECT outbox.prune_inbox('-1 day');
SELECT outbox.receive('acme', 'stored');
SELECT count(*) FROM outbox.messages;

-- As the producer: job runs. The periods of nightly are done, failed and claimed.
SELECT outbox.claim_run('nightly', '2020-01-01', '1 hour'), outbox.claim_run('nightly', '2020-01-02', '1 hour'), outbox.claim_run('nightly', '2020-01-03', '1 hour');
SELECT outbox.claim_run(job => 'new', period => 'a', lease => '1 hour', scheduled_at => '2020-01-01Z', owner => 'me', code_version => 'v1');
SELECT outbox.extend_run('new', 'a', 1, '3 hours', stopping => true);
SELECT stopping, round(extract(epoch FROM lease_until - now()) / 3600) FROM outbox.job_runs WHERE job = 'new';
SELECT outbox.extend_run('new', 'a', 2, '1 hour');
SELECT outbox.finish_run('new', 'a', 1, -1);
SELECT outbox.finish_run('new', 'a', 1, records_processed => 7, output => 'a.csv');
SELECT outbox.finish_run('new', 'a', 1, 7);
SELECT outbox.claim_run('new', 'b', '1 hour'), outbox.fail_run('new', 'b', 1, 'fatal', retryable => false), outbox.claim_run('new', 'b', '1 hour');
SELECT outbox.claim_run('new', 'expired', '1 microsecond'), outbox.claim_run('new', 'expired', '1 hour');
SELECT outbox.fail_run('new', 'expired', 1, 'late');
SELECT outbox.finish_run('new', 'never', NULL);
SELECT outbox.claim_run('new', ' c', '1 hour');
SELECT outbox.claim_run('new', 'c', '0');
SELECT job, period, state, attempt, records_processed, lease_until IS NULL, stopping, finished_at IS NULL, reopened_at, retryable, code_version, output, error FROM outbox.job_runs ORDER BY 1, 2;
SELECT period, scheduled_at, owner FROM outbox.job_runs WHERE job = 'new' ORDER BY 1;

-- As the producer: watermarks.
SELECT last_at, last_id FROM outbox.lock_watermark('rollup');
SELECT last_at, last_id::bigint, last_id::uuid FROM outbox.lock_watermark(job => 'new');
SELECT outbox.advance_watermark('rollup', '2020-01-01 00:00Z', 100);
SELECT outbox.advance_watermark('rollup', '2020-01-01 00:00Z', '99');
SELECT outbox.advance_watermark('rollup', NULL, NULL);
SELECT outbox.advance_watermark('rollup', '2020-01-02 00:00Z', 'neither');
SELECT outbox.advance_watermark(job => 'new', last_at => '2020-01-02 00:00Z', last_id => '00000000-0000-4000-8000-000000000001'::uuid);
SELECT a.last_at, a.last_id, b.last_at, b.last_id FROM outbox.lock_watermark('rollup') a, outbox.lock_watermark('new') b;
