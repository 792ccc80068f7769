-- Messages that wait for a person, because screening.sql found them over a limit.
--
-- Such a message stays pending, and has a row in outbox.approvals. Only that row decides: if anything
-- makes the message due, its screening sets it aside again. Producers cannot write the table.
-- A row is written only while its message's queue row is locked.

CREATE OR REPLACE FUNCTION outbox.needs_approval(id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM outbox.approvals a JOIN outbox.queue q USING (message_id)
               WHERE message_id = id AND a.approved_at IS NULL AND NOT q.watched);

-- Ends the lease of a message that needs approval, and leaves it out of every claim until its
-- send_before. The caller has locked the message and its queue row.
--
-- One that a restore or an import has put in doubt cannot be cancelled, and may have been paid. So
-- it is looked up first: its doubt is dated past any key window, and the rule then asks for a look.
-- If that finds nothing, it comes back here with a permit, which is the proof that ends the doubt.
CREATE OR REPLACE FUNCTION outbox.set_aside(asked outbox.approvals) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    permitted boolean := (SELECT permit_until > clock_timestamp() FROM outbox.queue WHERE message_id = asked.message_id);
    in_doubt  boolean;
BEGIN
    UPDATE outbox.messages
    SET error_code = 'needs_approval', last_error = asked.reason,
        doubt_since = CASE WHEN doubt_since IS NOT NULL AND permitted IS NOT TRUE THEN least(doubt_since, now() - interval '24 hours') END
    WHERE id = asked.message_id RETURNING doubt_since IS NOT NULL INTO in_doubt;
    -- A request that a look stored would outlast an edit. One that completes an object at the provider must stay.
    DELETE FROM outbox.frozen
    WHERE message_id = asked.message_id AND NOT in_doubt AND (SELECT provider_id FROM outbox.messages WHERE id = asked.message_id) IS NULL;
    WITH aside AS (
        UPDATE outbox.queue q
        SET lease_id = NULL, permit_until = NULL, tried_since = NULL, waits = 0, doubt_until = CASE WHEN in_doubt THEN doubt_until END,
            rank = CASE WHEN in_doubt THEN 0 ELSE (SELECT priority FROM outbox.messages WHERE id = q.message_id) END,
            due_at = CASE WHEN in_doubt THEN clock_timestamp() ELSE coalesce(send_before, 'infinity') END
        WHERE message_id = asked.message_id RETURNING destination, rank, due_at
    )
    INSERT INTO outbox.wake (destination, rank, due_at) SELECT * FROM aside WHERE due_at < 'infinity';
END $$;

-- Makes a message wait for a person, and tells of it.
CREATE OR REPLACE FUNCTION outbox.ask_approval(message bigint, c outbox.charge, broken text[], why text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    asked outbox.approvals;
BEGIN
    DELETE FROM outbox.approvals WHERE message_id = message;
    INSERT INTO outbox.approvals (message_id, asked_at, amount, currency, customer, account, destination, rules, reason)
    SELECT message, clock_timestamp(), c.amount, coalesce(c.currency, ''), coalesce(c.customer, ''), coalesce(c.account, ''), destination, broken, why
    FROM outbox.queue WHERE message_id = message
    RETURNING * INTO asked;
    PERFORM outbox.set_aside(asked);
    INSERT INTO outbox.journal (message_id, kind, outcome, detail, actor) VALUES (message, 'action', 'needs_approval', why, session_user);
    PERFORM outbox.announce(m, 'message.needs_approval') FROM outbox.messages m WHERE id = message;
END $$;

-- Makes a message that was set aside due again. The time that it waited does not count towards giving up.
CREATE OR REPLACE FUNCTION outbox.end_wait(message bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE outbox.messages SET error_code = NULL, last_error = NULL WHERE id = message AND state = 'pending' AND error_code = 'needs_approval';
    WITH due AS (
        UPDATE outbox.queue q
        SET due_at = greatest(clock_timestamp(), (SELECT send_after FROM outbox.messages WHERE id = q.message_id)), tried_since = NULL
        WHERE message_id = message AND lease_id IS NULL AND NOT watched RETURNING destination, rank, due_at
    )
    INSERT INTO outbox.wake (destination, rank, due_at) SELECT * FROM due WHERE rank < 4;
END $$;

-- The part of outbox.refusal that is about approvals. send_unscreened is what outbox.intend
-- asks for a role that may not screen.
CREATE OR REPLACE FUNCTION outbox.approval_refusal(action text, message bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    m record;
BEGIN
    SELECT state, destination, send_before INTO m FROM outbox.messages WHERE id = message;
    RETURN CASE action
    WHEN 'retry' THEN 'it needs approval; approve or cancel it'
    WHEN 'approve' THEN CASE
        WHEN m.state <> 'pending' THEN 'it is ' || m.state || ', not pending'
        WHEN EXISTS (SELECT FROM outbox.approvals WHERE message_id = message AND approved_at IS NOT NULL) THEN 'it is approved already'
        WHEN NOT outbox.needs_approval(message) THEN 'it does not need approval'
        WHEN m.send_before <= clock_timestamp() THEN 'its send_before has passed'
    END
    WHEN 'send_unscreened' THEN CASE
        WHEN EXISTS (SELECT FROM outbox.lanes l WHERE destination = m.destination AND outbox.has_trait(l, 'moves_money'))
         AND (EXISTS (SELECT FROM outbox.money_rules r WHERE destination = m.destination AND outbox.has_limits(r))
              OR EXISTS (SELECT FROM outbox.approvals WHERE message_id = message)
              OR EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = message)
              OR EXISTS (SELECT FROM outbox.follow_ups WHERE kind = 'retry')) THEN 'it must be screened'
    END
    END;
END $$;

-- Lets a message that needs approval go, whatever the limits on amounts. Only the dispatcher's role may call it.
CREATE OR REPLACE FUNCTION outbox.approve(key text, reason text, actor text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    target bigint;
BEGIN
    IF coalesce(btrim(reason), '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a message is approved with a reason';
    END IF;
    target := outbox.begin_action('approve', key, reason, actor);
    IF target IS NOT NULL THEN
        UPDATE outbox.approvals SET approved_at = clock_timestamp() WHERE message_id = target;
        PERFORM outbox.end_wait(target);
    END IF;
    RETURN target IS NOT NULL;
END $$;

-- An edited message is screened afresh, and so is one that was finished and is pending again.
CREATE OR REPLACE FUNCTION outbox.void_approval() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    waited boolean;
BEGIN
    DELETE FROM outbox.approvals WHERE message_id = NEW.id RETURNING approved_at IS NULL INTO waited;
    IF waited THEN
        PERFORM outbox.end_wait(NEW.id);
    END IF;
    RETURN NULL;
END $$;

-- By their names, both fire after the triggers of queue.sql, which lock the queue row.
CREATE OR REPLACE TRIGGER void_approval
AFTER UPDATE OF destination, payload, send_after, send_before, priority, ordering_key ON outbox.messages
FOR EACH ROW WHEN (NEW.state = 'pending' AND
    (NEW.destination, NEW.payload::text, NEW.send_after, NEW.send_before, NEW.priority, NEW.ordering_key) IS DISTINCT FROM
    (OLD.destination, OLD.payload::text, OLD.send_after, OLD.send_before, OLD.priority, OLD.ordering_key))
EXECUTE FUNCTION outbox.void_approval();

CREATE OR REPLACE TRIGGER void_approval_reopened AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW WHEN (NEW.state = 'pending' AND OLD.state <> 'pending')
EXECUTE FUNCTION outbox.void_approval();

-- Drops the approvals of finished messages. Their history keeps who approved them, and why.
CREATE OR REPLACE FUNCTION outbox.tidy_approvals(name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM outbox.approvals WHERE message_id = ANY (ARRAY(
        SELECT message_id FROM outbox.approvals a
        WHERE destination = name AND NOT EXISTS (SELECT FROM outbox.queue WHERE message_id = a.message_id OFFSET 0)
          -- A message that is missing from the queue still waits.
          AND NOT EXISTS (SELECT FROM outbox.messages WHERE id = a.message_id AND state = 'pending' OFFSET 0)
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
END $$;

-- Removes what limits know of deleted messages. What a deleted charge took still counts towards max_total.
CREATE OR REPLACE FUNCTION outbox.limits_deleted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        TRUNCATE outbox.approvals, outbox.recent_charges, outbox.spending;
        RETURN NULL;
    END IF;
    DELETE FROM outbox.approvals WHERE message_id IN (SELECT id FROM deleted);
    DELETE FROM outbox.recent_charges WHERE charge_id IN (SELECT id FROM deleted);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER limits_deleted AFTER DELETE ON outbox.messages
REFERENCING OLD TABLE AS deleted
FOR EACH STATEMENT EXECUTE FUNCTION outbox.limits_deleted();

CREATE OR REPLACE TRIGGER limits_truncated AFTER TRUNCATE ON outbox.messages
FOR EACH STATEMENT EXECUTE FUNCTION outbox.limits_deleted();
