-- What each process was configured with, so that none replaces another's settings.
-- registrations.sql keeps it, and says when a row stops counting.
CREATE TABLE outbox.registrations (
    -- A destination, 'ep_' for endpoints and events, '' for the rest, or 'job ' and a job's name.
    scope        text COLLATE "C",
    process      bigint, -- random; 0 stands for the processes of the first release
    place        text NOT NULL, -- the host, configuration file and listen address
    drain        boolean NOT NULL DEFAULT false,
    stopped      boolean NOT NULL DEFAULT false,
    started_at   timestamptz NOT NULL DEFAULT now(),
    seen_at      timestamptz NOT NULL DEFAULT now(),
    steady_since timestamptz NOT NULL DEFAULT now(), -- its heartbeats have had no gap since
    type         text,
    traits       jsonb,
    key_window   interval,
    rate         float8,
    retention    interval,
    notify       jsonb, -- its rules that send to this destination, or null if it has no say
    PRIMARY KEY (scope, process)
);

ALTER TABLE outbox.lanes
    -- The last heartbeat that came with a registration. A later served_at is the first release's.
    ADD COLUMN registered_at timestamptz,
    -- When one type last replaced another, and that other, unless its messages may repeat.
    ADD COLUMN retyped_at timestamptz,
    ADD COLUMN former_type text,
    -- rate_at is the later of two waits. These tell them apart: the rate that last moved
    -- it, or 0 for no limit, and the end of the wait that a reply asked for.
    ADD COLUMN paced_by float8,
    ADD COLUMN cooldown_until timestamptz;
