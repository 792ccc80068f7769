-- Ordering keys. Messages with the same destination and key go one at a time.
--
-- The first to be claimed has the turn (queue.has_turn) until it finishes. The others
-- are parked at rank 4, where claims do not read them. When a row leaves the queue, a
-- wake names its key, and pass_turns unparks the next.
--
-- "ordering_key BETWEEN k AND k" is deliberate. Given "= k", the planner may find the
-- lowest id by walking the primary key, which is slow for a large queue. Given a
-- range, only the index queue_in_order has the rows in the order asked for.

-- Whether it is a message's turn: it has the turn, or nobody has and it is the oldest.
CREATE OR REPLACE FUNCTION outbox.is_next(lane text, key text, id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN id = coalesce(
        (SELECT message_id FROM outbox.queue WHERE destination = lane AND ordering_key = key AND has_turn),
        (SELECT message_id FROM outbox.queue WHERE destination = lane AND ordering_key BETWEEN key AND key
         ORDER BY ordering_key, message_id LIMIT 1));
END $$;

-- Unparks the first row behind each ordering key that the given wakes name, and
-- returns new wakes for those rows. `notes` holds the wakes' ctids. The caller has
-- locked their lanes.
CREATE OR REPLACE FUNCTION outbox.pass_turns(notes tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    -- If the keys of locked rows were tried in every claim, enough of them would leave it no time for others.
    locked_for CONSTANT interval := '2 seconds';
    turn  record;
    head  record;
    woken  tid;
    added tid[] := '{}';
BEGIN
    FOR turn IN
        DELETE FROM outbox.wake WHERE ctid = ANY (notes) AND ordering_key IS NOT NULL
        RETURNING destination, ordering_key
    LOOP
        SELECT message_id, rank INTO head FROM outbox.queue
        WHERE destination = turn.destination AND ordering_key BETWEEN turn.ordering_key AND turn.ordering_key
        ORDER BY ordering_key, message_id LIMIT 1;
        CONTINUE WHEN NOT FOUND OR head.rank < 4;

        -- Back to its priority, or to the normal one if its message is gone.
        UPDATE outbox.queue q SET rank = coalesce((SELECT priority FROM outbox.messages WHERE id = q.message_id), 2)
        WHERE message_id = (SELECT message_id FROM outbox.queue WHERE message_id = head.message_id FOR UPDATE SKIP LOCKED)
        RETURNING rank, due_at INTO head;
        IF FOUND THEN
            INSERT INTO outbox.wake (destination, rank, due_at) VALUES (turn.destination, head.rank, head.due_at)
            RETURNING ctid INTO woken;
            added := added || woken;
        ELSE
            -- Someone is cancelling or editing the row, and may roll back. A later claim tries again.
            INSERT INTO outbox.wake (destination, ordering_key, due_at) VALUES (turn.destination, turn.ordering_key, clock_timestamp() + locked_for);
        END IF;
    END LOOP;
    RETURN added;
END $$;

-- Each message that waits behind another with its ordering key, and the one at the
-- front. It repeats the query of outbox.is_next, because producers may read this view
-- but may not call that function.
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
