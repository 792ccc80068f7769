-- Beginning an attempt: what is committed before a request whose effect must not
-- repeat. A message that may repeat skips this; its attempt begins in the claim.

-- Makes this transaction's commit wait for the disk, whatever the server's default.
CREATE OR REPLACE FUNCTION outbox.commit_durably() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- Stores the request that every retry must send, and what an audit needs to know of a
-- charge. Either may be null. A request replaces another only when a reply has called for that.
CREATE OR REPLACE FUNCTION outbox.freeze(id bigint, request bytea, charge outbox.charge) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    made_with text;
BEGIN
    IF request IS NOT NULL THEN
        -- The daemon's role may not update this table.
        DELETE FROM outbox.frozen WHERE message_id = id RETURNING credential INTO made_with;
        INSERT INTO outbox.frozen VALUES (id, request, made_with);
    END IF;
    IF charge.amount IS NOT NULL THEN
        INSERT INTO outbox.charges VALUES (id, charge.amount, charge.currency, charge.customer, charge.account)
        ON CONFLICT (message_id) DO UPDATE
        SET amount = excluded.amount, currency = excluded.currency, customer = excluded.customer, account = excluded.account;
    END IF;
END $$;

-- Begins an attempt for each message, and returns the ids that may now be sent. The
-- others have lost their leases, are locked, were kept back by screening.sql, or may not go alone.
--
-- It counts the attempt, freezes the request, uses up any permit and puts the message
-- in doubt. So if the process dies at any later point, the database already says that
-- the request may have been made.
CREATE OR REPLACE FUNCTION outbox.intend(ids bigint[], tokens bigint[], requests bytea[], charges json) RETURNS SETOF bigint
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '500ms'
AS $$
DECLARE
    moment  timestamptz := clock_timestamp();
    charged outbox.charge[] := ARRAY(SELECT c FROM json_populate_recordset(NULL::outbox.charge, charges) c);
    attempt integer;
    kept_back bigint[];
    is_new  boolean;
    is_bulk boolean;
    not_alone boolean;
BEGIN
    PERFORM outbox.commit_durably();
    IF has_function_privilege('outbox.screen(bigint[], bigint[], outbox.charge[], timestamptz)', 'EXECUTE') THEN
        kept_back := outbox.screen(ids, tokens, charged, moment);
    ELSE
        -- The first release's --grant set up this role. It leaves to other daemons whatever needs screening.
        kept_back := ARRAY(SELECT id FROM outbox.messages WHERE id = ANY (ids) AND outbox.refusal('send_unscreened', dedupe_key) IS NOT NULL);
    END IF;
    FOR i IN 1 .. cardinality(ids) LOOP
        CONTINUE WHEN ids[i] = ANY (kept_back);
        -- Waiting for a row that an application has locked would stall every other.
        SELECT doubt_since IS NULL, priority = 3 AND num_nonnulls(ordering_key, send_before) = 0
        INTO is_new, is_bulk FROM outbox.messages WHERE id = ids[i] FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        -- A message that went in a batch, or may have, would repeat under its own key. See batches.sql and
        -- batch_restores.sql. The test is spelt out here because the first release's roles may call nothing there.
        SELECT caution = 'batch_forgotten' OR (SELECT batch_key FROM outbox.frozen WHERE message_id = q.message_id) IS NOT NULL
               OR (is_new AND (permit_until > moment) IS NOT TRUE
                   AND (SELECT is_bulk OR (SELECT count(*) > 0 FROM outbox.journal WHERE message_id = q.message_id AND outcome = 'goes_alone')
                        FROM outbox.lanes WHERE destination = q.destination AND moment < restored_at + batch_window))
        INTO not_alone FROM outbox.queue q WHERE message_id = ids[i] FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF not_alone AND current_setting('dispatcher.knows_follow_ups', true) IS DISTINCT FROM 'on' THEN
            -- The first release would claim it again at once. It waits for a newer daemon, longer each time, up to 256 seconds.
            WITH put_off AS (
                UPDATE outbox.queue SET lease_id = NULL, waits = waits + 1, due_at = moment + interval '1 second' * 2 ^ least(waits, 8)
                WHERE message_id = ids[i] AND lease_id = tokens[i] RETURNING destination, rank, due_at
            )
            INSERT INTO outbox.wake (destination, rank, due_at) SELECT * FROM put_off;
        END IF;
        CONTINUE WHEN not_alone;

        UPDATE outbox.queue
        SET attempts = attempts + 1, started_at = moment, doubt_until = due_at, permit_until = NULL
        WHERE message_id = ids[i] AND lease_id = tokens[i] AND started_at IS NULL
          -- The lease has not run out. IS TRUE keeps the planner on the primary key, and off the index queue_due.
          AND (due_at > moment) IS TRUE
        RETURNING attempts INTO attempt;
        CONTINUE WHEN NOT FOUND;

        UPDATE outbox.messages SET attempts = attempt, doubt_since = coalesce(doubt_since, moment)
        WHERE id = ids[i] AND state = 'pending';
        CONTINUE WHEN NOT FOUND;

        PERFORM outbox.freeze(ids[i], requests[i], charged[i]);
        RETURN NEXT ids[i];
    END LOOP;
END $$;

-- outbox.intend, which also commits the fingerprint of each attempt's credential.
CREATE OR REPLACE FUNCTION outbox.begin_attempts(ids bigint[], tokens bigint[], requests bytea[], charges json, credentials text[])
RETURNS SETOF bigint
LANGUAGE plpgsql AS $$
DECLARE
    begun bigint[];
BEGIN
    -- The first release calls outbox.intend itself, and must never send a retry, a void or a refund.
    PERFORM set_config('dispatcher.knows_follow_ups', 'on', true);
    begun := ARRAY(SELECT outbox.intend(ids, tokens, requests, charges));
    FOR i IN 1 .. cardinality(ids) LOOP
        CONTINUE WHEN ids[i] <> ALL (begun);
        PERFORM outbox.note_credential(ids[i], tokens[i], credentials[i]);
    END LOOP;
    RETURN QUERY SELECT unnest(begun);
END $$;
