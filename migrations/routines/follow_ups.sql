-- Follow-ups: the messages that retry, void or refund a charge. outbox.follow_ups ties each
-- to its charge's key. follow_up_turns.sql says when each may go.

-- Ties a message to a charge, or unties it if kind is null. A plan that was made while
-- the table was empty would read all of it for each row of a large insert.
CREATE OR REPLACE FUNCTION outbox.link_follow_up(id bigint, new_kind text, key text, new_amount bigint) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM outbox.follow_ups
    WHERE message_id = id AND (kind, charge_key, amount) IS DISTINCT FROM (new_kind, key, new_amount);
    IF new_kind IS NOT NULL AND NOT EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = id) THEN
        INSERT INTO outbox.follow_ups (message_id, kind, charge_key, amount, key_hash)
        SELECT m.id, new_kind, key, new_amount, outbox.key_hash(m.dedupe_key) FROM outbox.messages m WHERE m.id = link_follow_up.id;
    END IF;
END $$;

-- A quick test, which every insert makes. A follow-up's payload is small, so large ones are spared the search.
CREATE OR REPLACE FUNCTION outbox.looks_like_follow_up(payload json) RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_column_size(payload) < 1000 AND strpos(payload::text, '_of"') > 0;

-- Links a follow-up in its producer's transaction, so that a void counts from its insert. queue_inserted calls
-- it, since a trigger of its own would have its condition prepared again for every insert.
-- It refuses nothing: the daemon checks the payload, and links what this could not read.
CREATE OR REPLACE FUNCTION outbox.read_follow_up(id bigint, lane text, payload json) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    longest_key CONSTANT integer := 255;
    kind   text;
    key    text;
    amount bigint;
BEGIN
    IF NOT starts_with(lane, 'ep_') AND NOT EXISTS (
        SELECT FROM outbox.lanes l WHERE destination = lane AND type IS NOT NULL AND NOT outbox.has_trait(l, 'moves_money')
    ) THEN
        BEGIN
            SELECT k, btrim(payload ->> (k || '_of')) INTO kind, key FROM unnest('{void,retry,refund}'::text[]) k
            WHERE length(btrim(payload ->> (k || '_of'))) BETWEEN 1 AND longest_key;
            amount := CASE kind WHEN 'refund' THEN (payload ->> 'amount')::bigint END;
        EXCEPTION WHEN data_exception OR feature_not_supported THEN
            NULL;
        END;
    END IF;
    PERFORM outbox.link_follow_up(id, kind, key, amount);
END $$;

CREATE OR REPLACE FUNCTION outbox.follow_up_edited() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = NEW.id) THEN
        -- One that may have had its effect stays what its request was.
        IF NEW.doubt_since IS NOT NULL OR NEW.state = ANY ('{sent,declined}') THEN
            RETURN NULL;
        END IF;
        -- A look may have built the request from the old payload, or be building it. With no
        -- doubt, no attempt has begun, so ending the lease loses only that look.
        WITH freed AS (
            UPDATE outbox.queue
            SET permit_until = NULL, lease_id = NULL, due_at = CASE WHEN lease_id IS NULL THEN due_at ELSE clock_timestamp() END
            WHERE message_id = NEW.id RETURNING destination, rank, due_at
        )
        INSERT INTO outbox.wake (destination, rank, due_at) SELECT * FROM freed WHERE rank < 4;
        DELETE FROM outbox.frozen WHERE message_id = NEW.id;
    END IF;
    PERFORM outbox.read_follow_up(NEW.id, NEW.destination, NEW.payload);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER follow_up_edited AFTER UPDATE OF payload, destination ON outbox.messages
FOR EACH ROW WHEN (NEW.payload IS NOT NULL AND (NEW.payload::text, NEW.destination) IS DISTINCT FROM (OLD.payload::text, OLD.destination))
EXECUTE FUNCTION outbox.follow_up_edited();

-- The id of the charge that a follow-up names, if that is a message of its own destination.
CREATE OR REPLACE FUNCTION outbox.charge_followed(follow_up bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT c.id FROM outbox.messages c
        WHERE c.dedupe_key = (SELECT charge_key FROM outbox.follow_ups WHERE message_id = follow_up)
          AND (c.destination = (SELECT destination FROM outbox.messages WHERE id = follow_up)) IS TRUE);
END $$;

-- A charge's follow-ups, in any state.
CREATE OR REPLACE FUNCTION outbox.follow_ups_of(charge bigint)
RETURNS TABLE (id bigint, kind text, has_turn boolean, dedupe_key text, state text, error_code text, send_after timestamptz, in_doubt boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT m.id, f.kind, f.has_turn, m.dedupe_key COLLATE "default", m.state::text, m.error_code, m.send_after, m.doubt_since IS NOT NULL
    FROM outbox.messages c,
         -- OFFSET 0 keeps each of these an index probe.
         LATERAL (SELECT * FROM outbox.follow_ups WHERE charge_key = c.dedupe_key OFFSET 0) f,
         LATERAL (SELECT * FROM outbox.messages x WHERE x.id = f.message_id OFFSET 0) m
    WHERE c.id = charge AND m.destination = c.destination;
END $$;

-- Whether a void of the charge was inserted. Even one that has failed says that nobody wants another try.
CREATE OR REPLACE FUNCTION outbox.is_voided(charge bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM outbox.follow_ups_of(charge) WHERE kind = 'void' AND state <> 'cancelled');
END $$;

-- Makes waiting messages due at once. Those that are leased or locked come round by themselves.
CREATE OR REPLACE FUNCTION outbox.hurry(ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH hurried AS (
        UPDATE outbox.queue SET due_at = clock_timestamp()
        WHERE message_id = ANY (ARRAY(
            SELECT message_id FROM outbox.queue
            WHERE message_id = ANY (ids) AND (lease_id IS NULL AND due_at > clock_timestamp()) IS TRUE FOR UPDATE SKIP LOCKED))
        RETURNING destination, rank, due_at
    )
    INSERT INTO outbox.wake (destination, rank, due_at) SELECT * FROM hurried WHERE rank < 4;
END $$;

-- Carries a change of state on: to the charge's declines, and to the follow-ups that waited for it.
CREATE OR REPLACE FUNCTION outbox.payment_moved() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    its_kind text;
    charge   bigint := NEW.id;
BEGIN
    -- Most messages stop here.
    IF NEW.state <> 'declined' AND OLD.state <> ALL ('{declined,processing}')
       AND NOT EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = NEW.id)
       AND NOT EXISTS (SELECT FROM outbox.follow_ups WHERE charge_key = NEW.dedupe_key) THEN
        RETURN NULL;
    END IF;
    its_kind := (SELECT kind FROM outbox.follow_ups WHERE message_id = NEW.id);
    IF its_kind IS NOT NULL THEN
        charge := outbox.charge_followed(NEW.id);
    END IF;

    IF its_kind IS NULL AND NEW.state = 'declined' THEN
        PERFORM outbox.note_first_decline(NEW, clock_timestamp());
    ELSIF its_kind = 'retry' THEN
        PERFORM outbox.note_retry(charge, NEW);
    END IF;
    PERFORM outbox.plan_retry(charge);
    PERFORM outbox.hurry(ARRAY(
        SELECT id FROM outbox.follow_ups_of(charge)
        WHERE id <> NEW.id AND (state = 'pending' AND coalesce(send_after <= clock_timestamp(), true) OR state = 'processing' AND charge = NEW.id)));
    RETURN NULL;
END $$;

-- Triggers fire in order of name, so message.declined is announced before charge.retries_exhausted.
CREATE OR REPLACE TRIGGER payment_moved AFTER UPDATE OF state ON outbox.messages
FOR EACH ROW
WHEN (NEW.delivery_at IS NULL AND NEW.state <> OLD.state AND NEW.state <> ALL ('{pending,unknown}') AND NOT starts_with(NEW.destination, 'ep_'))
EXECUTE FUNCTION outbox.payment_moved();
