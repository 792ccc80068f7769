-- Adding a message whose key may be taken, and correcting one that can have had no effect.

-- Whether two payloads say the same. Spacing and the order of keys do not count. The
-- texts are compared, because jsonb's own equality takes 150.00 for 150.
CREATE OR REPLACE FUNCTION outbox.same_json(a json, b json) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN a::text IS NOT DISTINCT FROM b::text OR a::jsonb::text IS NOT DISTINCT FROM b::jsonb::text;
EXCEPTION WHEN data_exception OR feature_not_supported OR program_limit_exceeded THEN
    RETURN false; -- json takes text that jsonb refuses, such as an escaped NUL.
END $$;

-- One field of a payload as text, without the spaces around it.
CREATE OR REPLACE FUNCTION outbox.payload_field(payload json, name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN nullif(btrim(payload ->> name, E' \t\r\n'), '');
EXCEPTION WHEN data_exception OR feature_not_supported THEN
    -- PostgreSQL cannot decode every \u escape. Ids need none, so each is made another escape.
    RETURN nullif(btrim(replace(payload::text, E'\\u', E'\\/')::json ->> name, E' \t\r\n'), '');
END $$;

-- Names how a draft's destination and payload differ from a message's, or is null if they do not.
-- The words go into the server's log, so they hold no value, and no field whose name is not plain.
CREATE OR REPLACE FUNCTION outbox.content_changes(m outbox.messages, draft outbox.messages) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_named CONSTANT integer := 10;
    moved  text := CASE WHEN m.destination <> draft.destination THEN format('destination (%s to %s)', m.destination, draft.destination) END;
    fields text;
BEGIN
    IF outbox.same_json(m.payload, draft.payload) THEN
        RETURN moved;
    END IF;
    BEGIN
        SELECT string_agg(key, ', ' ORDER BY key) INTO fields FROM (
            SELECT key FROM jsonb_each(m.payload::jsonb) was FULL JOIN jsonb_each(draft.payload::jsonb) is_now USING (key)
            WHERE was.value::text IS DISTINCT FROM is_now.value::text AND key ~ '^[A-Za-z_]{1,40}$'
            ORDER BY key LIMIT most_named) changed;
    EXCEPTION WHEN data_exception OR feature_not_supported OR program_limit_exceeded THEN
        NULL; -- One of them is no object.
    END;
    RETURN concat_ws(', ', moved, 'payload' || coalesce(' (' || fields || ')', ''));
END $$;

-- Why a message is not replaceable, or null if it is: it can have had no effect,
-- and nobody has cancelled it for good.
CREATE OR REPLACE FUNCTION outbox.why_fixed(m outbox.messages) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    q outbox.queue;
BEGIN
    SELECT * INTO q FROM outbox.queue WHERE message_id = m.id;
    RETURN CASE
        WHEN m.state <> ALL ('{pending,failed,cancelled}') THEN 'it is ' || m.state
        WHEN m.payload IS NULL THEN 'its payload was erased'
        WHEN outbox.is_copied(m.id) THEN 'it came with a copy of the database'
        WHEN q.lease_id IS NOT NULL AND q.due_at > clock_timestamp() THEN 'it is in flight'
        WHEN m.doubt_since IS NOT NULL OR q.caution IS NOT NULL THEN 'it may have had its effect'
        WHEN m.state = 'pending' AND q.message_id IS NULL THEN 'it is missing from the queue, and another database may have sent it'
        WHEN outbox.may_have_arrived(m.id) THEN 'it was attempted, and its receiver may have got it'
        WHEN m.state <> 'pending' AND outbox.is_voided(m.id) THEN 'it was voided'
        WHEN m.state <> 'pending' AND EXISTS (
            SELECT FROM outbox.follow_ups_of(m.id) f WHERE f.kind = 'retry' AND f.state <> ALL ('{failed,cancelled,declined}')
        ) THEN 'a retry of it may have had its effect'
        WHEN m.state = 'cancelled' AND m.error_code IS DISTINCT FROM 'replaceable' THEN 'it was cancelled without --replaceable'
    END;
END $$;

-- Whether a message that may repeat was ever attempted. Its receiver drops a second one with
-- the same id, so a correction would be lost, or would contradict what the receiver has.
CREATE OR REPLACE FUNCTION outbox.may_have_arrived(target bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM outbox.messages m
    WHERE m.id = target AND outbox.may_repeat(m.destination) AND (
        m.attempts > 0 OR EXISTS (SELECT FROM outbox.queue WHERE message_id = target AND attempts > 0)
        OR EXISTS (SELECT FROM outbox.journal WHERE message_id = target AND kind = 'attempt')));

-- Why a replaceable message cannot become the draft, or null if it can. A restore may have forgotten
-- a request. The look that would find its effect must still be made in the same place.
CREATE OR REPLACE FUNCTION outbox.why_not_become(m outbox.messages, draft outbox.messages) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    lane  outbox.lanes := (SELECT l FROM outbox.lanes l WHERE l.destination = m.destination);
    heard boolean := lane.type IS NOT NULL OR lane.served_at IS NOT NULL;
    field text;
    was   text;
BEGIN
    IF m.destination <> draft.destination
       AND (heard OR m.attempts > 0 OR EXISTS (SELECT FROM outbox.endpoints WHERE id = m.destination)) THEN
        RETURN 'its destination has been served, and so cannot change';
    END IF;
    -- Until a destination is served, only the payload shows that it moves money.
    IF NOT (outbox.has_trait(lane, 'moves_money') OR (NOT heard AND NOT starts_with(m.destination, 'ep_'))) THEN
        RETURN NULL;
    END IF;

    -- A payload with no customer made no request, and may be given one.
    IF outbox.payload_field(m.payload, 'customer') IS NOT NULL AND (heard OR outbox.payload_field(m.payload, 'amount') IS NOT NULL) THEN
        FOREACH field IN ARRAY '{customer,stripe_account}'::text[] LOOP
            IF outbox.payload_field(m.payload, field) IS DISTINCT FROM outbox.payload_field(draft.payload, field) THEN
                RETURN 'a charge''s ' || field || ' cannot change';
            END IF;
        END LOOP;
    END IF;
    -- Nor did one that follows a mistyped key.
    FOREACH field IN ARRAY '{retry_of,void_of,refund_of}'::text[] LOOP
        was := outbox.payload_field(m.payload, field);
        IF was IS DISTINCT FROM outbox.payload_field(draft.payload, field)
           AND EXISTS (SELECT FROM outbox.messages WHERE dedupe_key = was AND destination = m.destination AND id <> m.id) THEN
            RETURN 'its ' || field || ' cannot change';
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Makes a locked, replaceable message the draft, as if it were new. It keeps its id, its
-- history and its key window: the provider may still know the key.
CREATE OR REPLACE FUNCTION outbox.replace_message(m outbox.messages, draft outbox.messages, content text, options text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- Erasing does not reach an action's history. So it names fields only where a provider chose the names.
    IF (outbox.kind_at(m.destination) IN ('charge', 'email')) IS NOT TRUE THEN
        content := regexp_replace(content, 'payload [(][A-Za-z_, ]+[)]$', 'payload');
    END IF;
    -- A refusal can leave an unpaid object at the provider. One made from other content must not be
    -- completed, so its id moves to the history, where a look learns to have it cancelled.
    INSERT INTO outbox.journal (message_id, kind, outcome, detail, provider_id, actor)
    VALUES (m.id, 'action', 'replace',
            'was ' || m.state || '; changed ' || coalesce(nullif(concat_ws(', ', content, options), ''), 'nothing else'),
            CASE WHEN content IS NOT NULL THEN m.provider_id END, session_user);

    -- A worker whose lease ran out may still hold the old payload. This ends that lease for good.
    PERFORM outbox.dequeue(ARRAY[m.id]);
    DELETE FROM outbox.frozen WHERE message_id = m.id;
    DELETE FROM outbox.approvals WHERE message_id = m.id;
    DELETE FROM outbox.charges WHERE message_id = m.id AND content IS NOT NULL;
    UPDATE outbox.messages
    SET state = 'pending', finished_at = NULL, error_code = NULL, last_error = NULL,
        provider_id = CASE WHEN content IS NULL THEN provider_id END,
        destination = draft.destination, payload = draft.payload, send_after = draft.send_after, send_before = draft.send_before,
        priority = draft.priority, ordering_key = draft.ordering_key, traceparent = draft.traceparent
    WHERE id = m.id RETURNING * INTO draft;
    IF NOT FOUND THEN
        RAISE 'a trigger or policy on the messages skipped the update; a BEFORE UPDATE trigger must return NEW';
    ELSIF m.state = 'pending' THEN -- The trigger queue_reopened queues any other.
        PERFORM outbox.requeue(draft);
    END IF;
END $$;

-- The part of outbox.put for a key that is taken. `result` is same, differs or replaced, or null if no
-- message has the key. With differs, `changes` says how, and `obstacle` why it cannot be replaced.
CREATE OR REPLACE FUNCTION outbox.put_again(
    key text, destination text, payload json, replacing boolean,
    send_after timestamptz, send_before timestamptz, priority integer, ordering_key text, traceparent text,
    OUT result text, OUT changes text, OUT obstacle text
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    m       outbox.messages;
    draft   outbox.messages;
    options text;
    locked  boolean;
BEGIN
    draft.destination := destination;
    draft.payload := payload;
    draft.send_after := send_after;
    draft.send_before := send_before;
    draft.priority := coalesce(priority, 2);
    draft.ordering_key := nullif(ordering_key, '');
    draft.traceparent := CASE WHEN length(traceparent) <= 512 THEN traceparent END;

    -- It judges twice: before locking, so that a put that changes nothing gets in nobody's way,
    -- and after, since only that answer is sure to last.
    FOREACH locked IN ARRAY '{false,true}'::boolean[] LOOP
        SELECT * INTO m FROM outbox.messages WHERE dedupe_key = key;
        IF NOT FOUND THEN
            result := NULL;
            RETURN;
        END IF;
        changes := CASE WHEN m.payload IS NOT NULL THEN outbox.content_changes(m, draft) END;
        result := CASE WHEN changes IS NULL THEN 'same' ELSE 'differs' END;
        options := nullif(concat_ws(', ',
            CASE WHEN m.send_after IS DISTINCT FROM draft.send_after THEN 'send_after' END,
            CASE WHEN m.send_before IS DISTINCT FROM draft.send_before THEN 'send_before' END,
            CASE WHEN m.priority <> draft.priority THEN 'priority' END,
            CASE WHEN m.ordering_key IS DISTINCT FROM draft.ordering_key THEN 'ordering_key' END,
            CASE WHEN m.traceparent IS DISTINCT FROM draft.traceparent THEN 'traceparent' END), '');
        IF changes IS NULL AND (replacing IS NOT TRUE OR (m.state = 'pending' AND options IS NULL)) THEN
            RETURN;
        END IF;
        obstacle := coalesce(outbox.why_fixed(m), outbox.why_not_become(m, draft));
        IF replacing IS NOT TRUE OR obstacle IS NOT NULL THEN
            RETURN;
        END IF;
        EXIT WHEN locked;
        -- The message first, since another put or a retry may be about to give it a new queue row.
        PERFORM FROM outbox.messages WHERE id = m.id FOR NO KEY UPDATE;
        PERFORM FROM outbox.queue WHERE message_id = m.id FOR UPDATE;
    END LOOP;
    PERFORM outbox.replace_message(m, draft, changes, options);
    result := 'replaced';
END $$;

-- Adds a message and returns inserted. If its key is taken, it returns same, differs or replaced,
-- or raises an error, as on_conflict says. The insert has its caller's rights, as in outbox.enqueue.
CREATE OR REPLACE FUNCTION outbox.put(
    dedupe_key   text,
    destination  text,
    payload      anycompatible,
    on_conflict  text DEFAULT 'error',
    send_after   timestamptz DEFAULT NULL,
    send_before  timestamptz DEFAULT NULL,
    priority     integer DEFAULT NULL,
    ordering_key text DEFAULT NULL,
    traceparent  text DEFAULT NULL
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    mode text := coalesce(lower(btrim(on_conflict, E' \t\r\n')), 'error');
    met  record;
BEGIN
    IF mode <> ALL ('{error,ignore,replace}') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'on_conflict must be error, ignore or replace';
    END IF;
    IF outbox.enqueue(dedupe_key, destination, payload, send_after, send_before, priority, ordering_key, traceparent) THEN
        RETURN 'inserted';
    END IF;
    met := outbox.put_again(dedupe_key, destination, payload::text::json, mode = 'replace',
                            send_after, send_before, priority, ordering_key, traceparent);
    IF met.result IS NULL THEN
        RAISE serialization_failure USING MESSAGE = format('the message %L was deleted meanwhile, or a trigger skipped its insert; try again', dedupe_key);
    ELSIF met.result = 'differs' AND mode = 'error' THEN
        RAISE unique_violation USING
            MESSAGE = format('the key %L is taken by a message that differs in %s', dedupe_key, met.changes),
            HINT = coalesce('It cannot be replaced: ' || met.obstacle || '.', 'To correct that message, pass on_conflict => ''replace''.');
    ELSIF met.result = 'differs' AND mode = 'replace' THEN
        RAISE NOTICE '% was not replaced: %', quote_literal(dedupe_key), met.obstacle;
    END IF;
    RETURN met.result;
END $$;

-- An UPDATE of the payload corrects a charge too, unless its request is frozen. So what a refusal
-- left behind is set aside as in outbox.replace_message, or a look would complete the old content.
CREATE OR REPLACE FUNCTION outbox.supersede_edited() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT outbox.same_json(OLD.payload, NEW.payload) AND EXISTS (SELECT FROM outbox.charges WHERE message_id = NEW.id)
       AND NOT EXISTS (SELECT FROM outbox.frozen WHERE message_id = NEW.id) THEN
        INSERT INTO outbox.journal (message_id, kind, outcome, detail, provider_id, actor)
        VALUES (NEW.id, 'action', 'replace', 'was ' || OLD.state || '; changed payload, by an UPDATE', NEW.provider_id, session_user);
        UPDATE outbox.messages SET provider_id = NULL WHERE id = NEW.id;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER supersede_edited AFTER UPDATE OF payload ON outbox.messages
FOR EACH ROW WHEN (NEW.payload IS NOT NULL AND NEW.provider_id IS NOT NULL AND NEW.doubt_since IS NULL
                   AND NEW.state = ANY ('{pending,failed,cancelled}'))
EXECUTE FUNCTION outbox.supersede_edited();
