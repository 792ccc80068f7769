-- Whether a row with an ordering key is the one whose turn it is.
CREATE OR REPLACE FUNCTION outbox.is_next(lane text, key text, id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN id = coalesce(
        (SELECT message_id FROM outbox.queue WHERE destination = lane AND ordering_key = key AND has_turn),
        (SELECT message_id FROM outbox.queue WHERE destination = lane AND ordering_key BETWEEN key AND key
         ORDER BY ordering_key, message_id LIMIT 1));
END $$;

-- Unparks the first row behind each ordering key that the given wakes name, and
-- returns the wakes that announce those rows. The caller holds their lanes.
CREATE OR REPLACE FUNCTION outbox.pass_turns(notes tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    turn  record;
    head  record;
    note  tid;
    added tid[] := '{}';
BEGIN
    FOR turn IN
        DELETE FROM outbox.wake WHERE ctid = ANY (notes) AND ordering_key IS NOT NULL
        RETURNING destination, ordering_key
    LOOP
        -- A range, unlike an equality, leaves queue_in_order the only index in
        -- this order. With one large key the planner would walk the primary key.
        SELECT message_id, rank INTO head FROM outbox.queue
        WHERE destination = turn.destination AND ordering_key BETWEEN turn.ordering_key AND turn.ordering_key
        ORDER BY ordering_key, message_id LIMIT 1;
        CONTINUE WHEN NOT FOUND OR head.rank < 4;

        UPDATE outbox.queue q SET rank = coalesce((SELECT priority FROM outbox.messages WHERE id = q.message_id), 2)
        WHERE message_id = (SELECT message_id FROM outbox.queue WHERE message_id = head.message_id FOR UPDATE SKIP LOCKED)
        RETURNING rank, due_at INTO head;
        IF FOUND THEN
            INSERT INTO outbox.wake (destination, rank, due_at) VALUES (turn.destination, head.rank, head.due_at)
            RETURNING ctid INTO note;
            added := added || note;
        ELSE
            -- Someone is cancelling or editing the row, and may yet roll back.
            INSERT INTO outbox.wake (destination, ordering_key) VALUES (turn.destination, turn.ordering_key);
        END IF;
    END LOOP;
    RETURN added;
END $$;

-- Each message that waits behind another with its ordering key, and the one at
-- the front. It spells out outbox.is_next, which producers may not call.
CREATE OR REPLACE VIEW outbox.blocked AS
SELECT m.dedupe_key, m.destination, m.ordering_key, blocker.dedupe_key AS blocked_by, blocker.state AS blocker_state
FROM outbox.queue q
JOIN outbox.messages m ON m.id = q.message_id
JOIN outbox.messages blocker ON blocker.id <> q.message_id AND blocker.id = coalesce(
    (SELECT message_id FROM outbox.queue WHERE destination = q.destination AND ordering_key = q.ordering_key AND has_turn),
    (SELECT message_id FROM outbox.queue
     WHERE destination = q.destination AND ordering_key BETWEEN q.ordering_key AND q.ordering_key
     ORDER BY ordering_key, message_id LIMIT 1))
WHERE q.ordering_key IS NOT NULL;
