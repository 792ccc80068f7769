-- What operators look at: a day of activity.

-- Ten-second buckets, per configured destination and for all endpoints together.
-- They feed charts and estimates only, so a killed process may leave a few out.
CREATE TABLE outbox.activity (
    at          timestamptz,
    destination text COLLATE "C",
    sent        bigint NOT NULL DEFAULT 0,
    not_sent    bigint NOT NULL DEFAULT 0, -- declined, failed, unknown or cancelled
    backlog     bigint,                    -- due or in flight, where it was sampled
    PRIMARY KEY (at, destination)
);
