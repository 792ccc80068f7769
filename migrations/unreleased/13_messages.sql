-- Each consumer that has a feed of outcomes.
CREATE TABLE outbox.subscriptions (
    consumer      text COLLATE "C" PRIMARY KEY,
    destinations  text[], -- null for all; 'endpoints' stands for every endpoint
    subscribed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- The events that a consumer has yet to take. A row is whole without its message, which may be deleted.
CREATE TABLE outbox.outcomes (
    id          bigint GENERATED ALWAYS AS IDENTITY,
    at          timestamptz NOT NULL DEFAULT clock_timestamp(),
    consumer    text COLLATE "C",
    dedupe_key  text COLLATE "C" NOT NULL,
    destination text COLLATE "C" NOT NULL,
    kind        text,
    event       text NOT NULL,
    error_code  text,
    provider_id text,
    charge_key  text COLLATE "C",
    PRIMARY KEY (consumer, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on);

-- The events that must be taken in order: those of one message, or of one charge and its follow-ups.
CREATE INDEX outcomes_in_order ON outbox.outcomes (coalesce(charge_key, dedupe_key), consumer, id);

-- Whose messages a rule is about, as in subscriptions.destinations. The first release leaves it null.
ALTER TABLE outbox.notify_rules ADD COLUMN from_destinations text[];
