-- What operators look at: a day of activity, and the indexes behind their searches.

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

CREATE INDEX messages_by_age ON outbox.messages (created_at);
CREATE INDEX charges_by_customer ON outbox.charges (customer);
