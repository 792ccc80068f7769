-- Leases whose process has a result that it cannot write yet. See outbox.keep_leases.
CREATE TABLE outbox.kept_leases (
    lease_id bigint PRIMARY KEY,
    until    timestamptz NOT NULL
);
