-- The fingerprint of the credential that made the last request. It is null for a
-- request that the first release made.
ALTER TABLE outbox.frozen ADD COLUMN credential text;

-- Each credential that has made a request, by its one-way fingerprint. provider_id is
-- an object that it made, and account the connected account that has that object.
-- Another credential that can read the object belongs to the same account.
CREATE TABLE outbox.credentials (
    destination   text COLLATE "C",
    fingerprint   text COLLATE "C",
    first_used_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    provider_id   text,
    account       text,
    PRIMARY KEY (destination, fingerprint)
);

-- refused has the kind and the subject of each refusal since the last accepted request.
-- refusal is the kind that has reached its limit, if one has.
ALTER TABLE outbox.lanes ADD COLUMN refused text[], ADD COLUMN refusal text;

CREATE TYPE outbox.reported_refusal AS (
    kind     text,    -- the error code
    subject  text,    -- whose message it was, such as a customer
    trips_at integer, -- how many different subjects start a hold
    declined boolean, -- the provider did try the message
    probe    boolean,
    reason   text,
    hold_for float8
);

ALTER TYPE outbox.report
    ADD ATTRIBUTE accepted boolean, -- null from the first release
    ADD ATTRIBUTE refusals outbox.reported_refusal[],
    ADD ATTRIBUTE url_hash text,
    ADD ATTRIBUTE retried bigint[];
