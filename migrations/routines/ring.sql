-- Ringing: a NOTIFY from a producer's transaction, which makes a sleeping daemon claim at once.
-- It only saves a wait. Polls find every message, so any ring may be left out or lost.
--
-- Producers ring only until the time in outbox.listening_until. A lookout with little to do keeps
-- that a few seconds ahead. So they soon stop when it is busy, frozen or gone.

-- The channel is the database's, so each outbox has its own.
CREATE OR REPLACE FUNCTION outbox.ring_channel() RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat('dispatcher_', 'outbox.listening_until'::regclass::oid);
END $$;

-- Rings when this transaction commits, unless that could delay it or make it fail. It returns
-- whether it will. Its caller assigns that, since an assignment is much cheaper than a PERFORM.
CREATE OR REPLACE FUNCTION outbox.ring(listening_until bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    -- A NOTIFY fails if the server's queue is full, and a listener that is stuck keeps it from emptying.
    fullest_queue CONSTANT float8 := 0.001;
    channel text := outbox.ring_channel();
BEGIN
    -- A transaction that has notified cannot be prepared, and nothing tells whether this one will be.
    --
    -- Transactions that notify commit one at a time, so only the one with this lock does. The lock
    -- changes with each renewal, so that a long transaction does not silence the rest. Two may then
    -- overlap. The setting keeps that long one from taking a lock for every renewal.
    IF (CASE WHEN current_setting('max_prepared_transactions') = '0'
                  AND current_setting('dispatcher.rings', true) IS DISTINCT FROM channel
                  AND pg_try_advisory_xact_lock('outbox.listening_until'::regclass::oid::integer, (listening_until % 1000)::integer)
             THEN pg_notification_queue_usage() < fullest_queue END) THEN
        RETURN pg_notify(set_config('dispatcher.rings', channel, true), '') IS NOT NULL;
    END IF;
    RETURN false;
END $$;

-- Whether a process has the lookout's turn, and so is the one of its peers to listen.
CREATE OR REPLACE FUNCTION outbox.is_lookout(me bigint) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN EXISTS (SELECT FROM outbox.lookouts WHERE process = me);

-- Asks producers to ring for so many seconds more, or with 0 to stop. It returns false, and
-- changes nothing, unless the caller is the lookout.
CREATE OR REPLACE FUNCTION outbox.ask_for_rings(me bigint, seconds integer) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM setval('outbox.listening_until', floor(date_part('epoch', clock_timestamp()))::bigint + seconds) WHERE outbox.is_lookout(me);
    RETURN FOUND;
END $$;
