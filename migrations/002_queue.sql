-- The working set. All churn happens in these small tables, however long the
-- ledger grows. Producers only append to them, so they never wait on each other.

-- One row per pending, processing or unknown message.
CREATE TABLE outbox.queue (
    message_id   bigint PRIMARY KEY,
    -- A lease only pushes this forward, so an expired one needs no reaper.
    due_at       timestamptz NOT NULL,
    lease_id     bigint,
    started_at   timestamptz, -- of the attempt in flight
    tried_since  timestamptz, -- by the lane's clock
    send_before  timestamptz,
    doubt_until  timestamptz, -- the latest that a request in doubt can have been made
    permit_until timestamptz, -- a look found nothing, and allows one send
    size         integer NOT NULL,
    attempts     integer NOT NULL,
    waits        integer NOT NULL DEFAULT 0,  -- steps of backoff taken
    lost_leases  smallint NOT NULL DEFAULT 0, -- in a row
    -- 0 goes ahead of the backlog (leased, in doubt or permitted), 1 to 3 are
    -- the priorities, and 4 is parked behind an ordering key.
    rank         smallint NOT NULL,
    has_turn     boolean NOT NULL DEFAULT false, -- at its ordering key, until it finishes
    watched      boolean NOT NULL DEFAULT false, -- processing or unknown: looked at, never sent
    destination  text COLLATE "C" NOT NULL,
    ordering_key text COLLATE "C",
    caution      text,
    heard_id     text -- a provider id that a late worker heard
) WITH (fillfactor = 45, -- a lease is then written on the row's own page
        autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on);

CREATE INDEX queue_due ON outbox.queue (destination, rank, due_at);
CREATE INDEX queue_in_order ON outbox.queue (destination, ordering_key, message_id) WHERE ordering_key IS NOT NULL;
CREATE UNIQUE INDEX queue_turn ON outbox.queue (destination, ordering_key) WHERE has_turn;
CREATE INDEX queue_expiry ON outbox.queue (send_before) WHERE send_before IS NOT NULL;

-- Notes for the claimer, written in the transaction of whatever they announce.
--   rank and due_at: something of that rank is due then.
--   ordering_key:    a row with that key has left the queue.
--   neither:         forget the lane's troubles and look at it afresh.
CREATE TABLE outbox.wake (
    due_at       timestamptz,
    rank         smallint,
    destination  text COLLATE "C" NOT NULL,
    ordering_key text COLLATE "C"
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- One row per destination: its flow control, shared by all processes. The dispatcher
-- writes here in single short statements, and an application only to end the
-- pause of an endpoint that it removes.
CREATE TABLE outbox.lanes (
    destination   text COLLATE "C" PRIMARY KEY,
    type          text, -- resend, stripe, webhook or endpoint; null if never served
    served_at     timestamptz,
    retention     interval,
    key_window    interval, -- for charges
    -- Per rank, no row is due before this unless a wake says so. Probes of the
    -- queue start here, past the dead index entries of finished rows.
    next_at       timestamptz[] NOT NULL DEFAULT '[0:3]={infinity,infinity,infinity,infinity}',
    rate_at       timestamptz NOT NULL DEFAULT now(), -- when the next request may start
    paused_at     timestamptz,
    disabled      boolean NOT NULL DEFAULT false,
    held_since    timestamptz,
    held_until    timestamptz, -- the next probe
    hold_code     text,
    hold_reason   text,
    probes        integer NOT NULL DEFAULT 0,
    failing_since timestamptz,
    failed_at     timestamptz,
    failing       bigint[] NOT NULL DEFAULT '{}', -- messages that failed since the last success
    -- The lane's clock stands still while it is paused, held or disabled.
    stopped_since timestamptz,
    stopped_for   interval NOT NULL DEFAULT '0',
    ready_at      timestamptz NOT NULL GENERATED ALWAYS AS (
        CASE WHEN paused_at IS NOT NULL THEN 'infinity'
             ELSE greatest(least(next_at[0], next_at[1], next_at[2], next_at[3]), rate_at, held_until)
        END) STORED
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_index_cleanup = on);

CREATE INDEX lanes_working ON outbox.lanes (ready_at) WHERE starts_with(destination, 'ep_') AND failing_since IS NULL;
CREATE INDEX lanes_failing ON outbox.lanes (ready_at) WHERE starts_with(destination, 'ep_') AND failing_since IS NOT NULL;

CREATE FUNCTION outbox.keep_lane_clock() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.stopped_since IS NULL THEN
        NEW.stopped_since := clock_timestamp();
    ELSE
        NEW.stopped_since := NULL;
        NEW.stopped_for := OLD.stopped_for + (clock_timestamp() - OLD.stopped_since);
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER keep_lane_clock BEFORE UPDATE OF paused_at, held_since, disabled ON outbox.lanes
FOR EACH ROW
WHEN ((NEW.paused_at IS NOT NULL OR NEW.held_since IS NOT NULL OR NEW.disabled) <> (OLD.stopped_since IS NOT NULL))
EXECUTE FUNCTION outbox.keep_lane_clock();

-- The journal's entry for an attempt whose result was never recorded.
CREATE FUNCTION outbox.lost_lease_entry(id bigint, started_at timestamptz, attempt integer) RETURNS outbox.journal
LANGUAGE sql IMMUTABLE
RETURN ROW(id, started_at, attempt, NULL, NULL, false, 'attempt', 'doubt',
           'lease_expired', 'no result was recorded before the lease ran out', NULL, NULL, NULL)::outbox.journal;

-- Each try, including the one in flight.
CREATE VIEW outbox.attempts AS
SELECT m.dedupe_key, m.destination, a.attempt, a.started_at, a.duration_ms, a.outcome,
       a.http_status, a.error_code, a.error, a.reply, a.provider_id, a.late
FROM outbox.messages m
CROSS JOIN LATERAL (
    SELECT j.attempt, j.at AS started_at, j.duration_ms, j.outcome, j.http_status,
           j.error_code, j.detail AS error, j.reply, j.provider_id, j.late
    FROM outbox.journal j
    WHERE j.message_id = m.id AND j.kind = 'attempt'
    UNION ALL
    SELECT m.attempts, m.delivery_at, m.delivery_ms, 'sent', m.delivery_status, NULL, NULL, NULL, NULL, false
    WHERE m.delivery_at IS NOT NULL
    UNION ALL
    SELECT q.attempts, q.started_at, NULL, 'in_flight', NULL, NULL, NULL, NULL, NULL, false
    FROM outbox.queue q
    WHERE q.message_id = m.id AND q.started_at IS NOT NULL
) a;

-- Each message that waits behind another with its ordering key, and the one at
-- the front. It spells out outbox.is_next, which producers may not call.
CREATE VIEW outbox.blocked AS
SELECT m.dedupe_key, m.destination, m.ordering_key, blocker.dedupe_key AS blocked_by, blocker.state AS blocker_state
FROM outbox.queue q
JOIN outbox.messages m ON m.id = q.message_id
JOIN outbox.messages blocker ON blocker.id <> q.message_id AND blocker.id = coalesce(
    (SELECT message_id FROM outbox.queue WHERE destination = q.destination AND ordering_key = q.ordering_key AND has_turn),
    (SELECT message_id FROM outbox.queue
     WHERE destination = q.destination AND ordering_key BETWEEN q.ordering_key AND q.ordering_key
     ORDER BY ordering_key, message_id LIMIT 1))
WHERE q.ordering_key IS NOT NULL;
