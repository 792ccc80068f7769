-- Emails in batches: one request, under one key, for many messages.
--
-- A claim knows nothing of batches. It leases one message, the batch's leader, for one slot of
-- the rate. The leader's worker then leases the others here, until the same moment and at no
-- cost to the rate. outbox.intend keeps a member from being sent alone.
--
-- Leasing locks the lane first, so that a claim skips the lane and does not read past locked rows.

-- Leases rows beside a leader. The caller has locked the lane and those rows.
CREATE OR REPLACE FUNCTION outbox.lease_beside(lane outbox.lanes, leader outbox.queue, ids bigint[], token bigint) RETURNS SETOF outbox.lease
LANGUAGE plpgsql AS $$
DECLARE
    -- As in outbox.claim_lane.
    most_lost_leases CONSTANT integer := 1000;
    moment    timestamptz := clock_timestamp();
    lane_time timestamptz := coalesce(lane.stopped_since, moment) - lane.stopped_for;
    l         outbox.lease;
BEGIN
    IF ids = '{}' THEN
        RETURN;
    END IF;
    -- A lease that a crash of the server loses has led to no request: outbox.begin_batch waits for the disk.
    PERFORM set_config('synchronous_commit', 'off', true);
    INSERT INTO outbox.journal
    SELECT lost.* FROM outbox.queue q, outbox.lost_lease_entry(q.message_id, q.started_at, q.attempts) lost
    WHERE q.message_id = ANY (ids) AND q.started_at IS NOT NULL;
    INSERT INTO outbox.wake (destination, rank, due_at) VALUES (lane.destination, 0, leader.due_at);

    l.destination := lane.destination;
    l.probe := 0;
    l.claimed_at := moment;
    FOR l.message_id, l.size, l.attempts, l.waits, l.lost_leases, l.tried_for, l.was_due_at, l.doubt_until, l.permit_until, l.caution, l.heard_id IN
        UPDATE outbox.queue q
        SET lease_id = token, rank = 0, due_at = leader.due_at, started_at = NULL, tried_since = coalesce(q.tried_since, lane_time),
            lost_leases = least(q.lost_leases + (q.started_at IS NOT NULL)::integer, most_lost_leases)
        FROM unnest(ids) given (id), LATERAL (SELECT ctid AS place, due_at FROM outbox.queue WHERE message_id = given.id OFFSET 0) was
        WHERE q.ctid = was.place
        RETURNING q.message_id, q.size, q.attempts, q.waits, q.lost_leases, date_part('epoch', lane_time - q.tried_since),
                  was.due_at, q.doubt_until, q.permit_until, q.caution, q.heard_id
    LOOP
        RETURN NEXT l;
    END LOOP;
END $$;

-- Whether a process still has the result of a lease, and will write it. See outbox.keep_leases.
CREATE OR REPLACE FUNCTION outbox.is_kept(token bigint) RETURNS boolean
LANGUAGE sql
RETURN EXISTS (SELECT FROM outbox.kept_leases WHERE lease_id = token AND until > clock_timestamp());

-- Leases due bulk messages for a new batch, which has `have` members so far, and may have `most`.
-- Their payloads fit in `bytes`. It takes what is due now, and never waits for more.
-- If room is left, it takes over `siblings`, which the leader's claim leased and no worker has yet.
CREATE OR REPLACE FUNCTION outbox.fill_batch(
    name text, leader_id bigint, leader_token bigint, token bigint, have integer, most integer, bytes bigint, remembered_for interval,
    siblings bigint[]
) RETURNS SETOF outbox.lease
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms'
AS $$
DECLARE
    -- How many due rows of a rank are considered. It bounds the search among rows that cannot join.
    most_read CONSTANT integer := 1000;
    lane      outbox.lanes;
    leader    outbox.queue;
    moment    timestamptz;
    copied    bigint := outbox.copied_through();
    candidate record;
    ids       bigint[] := '{}';
BEGIN
    PERFORM outbox.check_environment();
    -- A process does this as it starts, but the lane may have been deleted and mended since.
    PERFORM outbox.note_batching(name, remembered_for);
    SELECT * INTO lane FROM outbox.lanes WHERE destination = name FOR NO KEY UPDATE;
    moment := clock_timestamp();
    SELECT * INTO leader FROM outbox.queue WHERE message_id = leader_id AND lease_id = leader_token;
    PERFORM FROM outbox.messages WHERE id = leader_id FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND OR (leader.due_at > moment) IS NOT TRUE OR lane.paused_at IS NOT NULL
       -- See batch_restores.sql.
       OR moment < lane.restored_at + lane.batch_window OR outbox.goes_alone(leader_id)
       -- A probe that fails may be left in doubt, so it goes alone. One after a 429 is expected to pass.
       OR (lane.held_since IS NOT NULL AND lane.hold_code IS DISTINCT FROM 'rate_limited') THEN
        RETURN;
    END IF;

    FOR candidate IN
        SELECT q.message_id, q.size
              -- Rank 0 has those that a process leased for a batch, and died before it began.
        FROM (SELECT due.message_id FROM unnest('{0,3}'::integer[]) this_rank, LATERAL (
                  SELECT message_id FROM outbox.queue
                  WHERE destination = name AND rank = this_rank AND due_at BETWEEN lane.next_at[this_rank] AND moment
                  ORDER BY due_at LIMIT most_read) due
              UNION ALL SELECT unnest(siblings)) front,
             LATERAL (SELECT message_id, size FROM outbox.queue
                      -- IS TRUE keeps the planner on the primary key.
                      WHERE message_id = front.message_id
                        AND ((due_at <= moment OR (lease_id = leader_token AND started_at IS NULL))
                             AND message_id > copied AND size <= bytes AND NOT watched
                             AND num_nonnulls(ordering_key, send_before, doubt_until, permit_until, caution) = 0
                             AND batch_most IS NOT DISTINCT FROM leader.batch_most
                             AND (lease_id IS NULL OR NOT outbox.is_kept(lease_id))) IS TRUE
                        AND (SELECT true FROM outbox.unmarked u WHERE u.message_id = front.message_id) IS NULL
                        AND (SELECT count(*) FROM outbox.journal j WHERE j.message_id = front.message_id AND outcome = 'goes_alone') = 0
                      FOR UPDATE SKIP LOCKED) q,
             LATERAL (SELECT FROM outbox.messages
                      WHERE id = q.message_id AND (state = 'pending' AND priority = 3 AND doubt_since IS NULL) IS TRUE
                      FOR NO KEY UPDATE SKIP LOCKED) m
        LIMIT greatest(least(most, leader.batch_most) - have, 0)
    LOOP
        CONTINUE WHEN candidate.size > bytes;
        bytes := bytes - candidate.size;
        ids := ids || candidate.message_id;
    END LOOP;
    RETURN QUERY SELECT * FROM outbox.lease_beside(lane, leader, ids, token);
END $$;

-- What batches mean for one message:
--   batch_key    its batch, if it is in one
--   members      that batch's members, in order
--   whole        the batch can still be sent again: every member is there, pending, and under no caution that forbids it
--   ready        no member awaits a look that would let this credential do so
--   restored_at  a restore since which its first request needs a look
CREATE OR REPLACE FUNCTION outbox.batch_standing(
    message bigint, sent_with text,
    OUT batch_key text, OUT members bigint[], OUT whole boolean, OUT ready boolean, OUT restored_at timestamptz
)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    SELECT f.batch_key INTO batch_key FROM outbox.frozen f WHERE f.message_id = message;
    IF batch_key IS NULL THEN
        SELECT l.restored_at INTO restored_at
        FROM outbox.messages m, LATERAL (SELECT * FROM outbox.lanes WHERE destination = m.destination OFFSET 0) l
        WHERE m.id = message AND m.doubt_since IS NULL AND now() < l.restored_at + l.batch_window
          AND (m.priority = 3 AND num_nonnulls(m.ordering_key, m.send_before) = 0 OR outbox.goes_alone(m.id));
        RETURN;
    END IF;
    SELECT array_agg(f.message_id ORDER BY f.batch_place),
           count(*) = max(f.batch_size)
               AND bool_and(m.state = 'pending' AND m.doubt_since IS NOT NULL AND coalesce(q.caution IN ('late_reply', 'batch_error'), true)),
           bool_and(f.credential = sent_with AND (q.caution IS DISTINCT FROM 'batch_error' OR q.permit_until IS NOT NULL))
    INTO members, whole, ready
    FROM outbox.frozen f,
         LATERAL (SELECT state, doubt_since FROM outbox.messages WHERE id = f.message_id OFFSET 0) m,
         LATERAL (SELECT caution, permit_until FROM outbox.queue WHERE message_id = f.message_id OFFSET 0) q
    WHERE f.batch_key = batch_standing.batch_key COLLATE "C";
END $$;

-- Leases all the other members of a leader's batch, or none, to send it again.
--
-- One claim, or those of several processes, may each have leased some members. So this takes over any
-- lease whose attempt has not begun. The first worker to come here gets the batch, and the others' leases end.
CREATE OR REPLACE FUNCTION outbox.take_batch(name text, leader_id bigint, leader_token bigint, token bigint, members bigint[])
RETURNS SETOF outbox.lease
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET lock_timeout = '500ms'
AS $$
DECLARE
    lane   outbox.lanes;
    leader outbox.queue;
    moment timestamptz;
BEGIN
    PERFORM outbox.check_environment();
    SELECT * INTO lane FROM outbox.lanes WHERE destination = name FOR NO KEY UPDATE;
    moment := clock_timestamp();
    SELECT * INTO leader FROM outbox.queue WHERE message_id = leader_id AND lease_id = leader_token;
    IF (leader.due_at > moment) IS NOT TRUE OR cardinality(members) <> cardinality(ARRAY(
        SELECT message_id FROM outbox.queue
        WHERE message_id = ANY (members) AND (started_at IS NULL OR (due_at <= moment AND NOT outbox.is_kept(lease_id))) IS TRUE
        FOR UPDATE SKIP LOCKED)) THEN
        RETURN;
    END IF;
    -- A process may have died with the batch's error recorded for only some of its members.
    UPDATE outbox.queue SET caution = 'batch_error'
    WHERE message_id = ANY (members) AND caution IS DISTINCT FROM 'batch_error' AND coalesce(caution = 'late_reply', true)
      AND EXISTS (SELECT FROM outbox.queue WHERE message_id = ANY (members) AND caution = 'batch_error');
    RETURN QUERY SELECT * FROM outbox.lease_beside(lane, leader, array_remove(members, leader_id), token);
END $$;

-- outbox.begin_attempts for a batch, whose members are `ids`, in order. It begins every member's
-- attempt or none, and returns whether it did. With `requests` it makes a new batch of messages
-- that are in no doubt. Without, `ids` must be exactly the batch that has the key.
CREATE OR REPLACE FUNCTION outbox.begin_batch(key text, ids bigint[], tokens bigint[], requests bytea[], sent_with text) RETURNS boolean
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms'
AS $$
DECLARE
    moment   timestamptz := clock_timestamp();
    is_new   boolean := requests IS NOT NULL;
    standing record;
    fit      integer;
BEGIN
    PERFORM outbox.commit_durably();
    SELECT count(*) INTO fit
    FROM unnest(ids, tokens) given (id, token),
         LATERAL (SELECT doubt_since FROM outbox.messages WHERE id = given.id AND (state = 'pending') IS TRUE FOR NO KEY UPDATE SKIP LOCKED) m,
         LATERAL (SELECT caution, permit_until FROM outbox.queue
                  WHERE message_id = given.id AND (lease_id = given.token AND started_at IS NULL AND due_at > moment) IS TRUE
                  FOR UPDATE SKIP LOCKED) q
    WHERE NOT is_new OR (m.doubt_since IS NULL AND q.caution IS NULL);
    IF fit <> cardinality(ids) THEN
        RETURN false;
    END IF;

    SELECT * INTO standing FROM outbox.batch_standing(ids[1], sent_with);
    IF is_new THEN
        IF standing.restored_at IS NOT NULL THEN
            RETURN false;
        END IF;
        -- The primary key refuses a message that has a request already.
        INSERT INTO outbox.frozen (message_id, request, credential, batch_key, batch_place, batch_size)
        SELECT id, request, sent_with, key, place, fit FROM unnest(ids, requests) WITH ORDINALITY given (id, request, place);
        PERFORM outbox.note_credential(ids[1], tokens[1], sent_with);
    ELSIF (standing.batch_key = key AND standing.members = ids AND standing.whole AND standing.ready) IS NOT TRUE THEN
        RETURN false;
    END IF;

    UPDATE outbox.queue SET attempts = attempts + 1, started_at = moment, doubt_until = due_at, permit_until = NULL
    WHERE message_id = ANY (ids);
    UPDATE outbox.messages m
    SET attempts = (SELECT attempts FROM outbox.queue WHERE message_id = m.id), doubt_since = coalesce(doubt_since, moment)
    WHERE id = ANY (ids);
    GET DIAGNOSTICS fit = ROW_COUNT;
    IF fit <> cardinality(ids) THEN
        RAISE 'a trigger or policy on the messages skipped the update; a BEFORE UPDATE trigger must return NEW';
    END IF;
    RETURN true;
END $$;

-- Keeps leased messages out of any batch that is larger than `most`.
CREATE OR REPLACE FUNCTION outbox.limit_batches(ids bigint[], tokens bigint[], most integer) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '500ms' AS $$
BEGIN
    UPDATE outbox.queue SET batch_most = most
    WHERE message_id = ANY (ARRAY(
        SELECT message_id FROM outbox.queue WHERE message_id = ANY (ids) AND lease_id = ANY (tokens) FOR UPDATE SKIP LOCKED));
END $$;
