-- What providers have posted: one row for each event, stored before it is acknowledged.
-- hints.sql has its life. The event's own body is not kept.
CREATE TABLE outbox.hints (
    destination   text COLLATE "C",
    event_id      text COLLATE "C",
    received_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    happened_at   timestamptz NOT NULL,
    due_at        timestamptz NOT NULL DEFAULT clock_timestamp(),
    leased_until  timestamptz,
    failing_since timestamptz,
    forget_at     timestamptz, -- set once it is dealt with; until then a repeat is known as one
    message_id    bigint,      -- null until a read has shown whose object it is about
    hurried       boolean NOT NULL DEFAULT false, -- it has brought its message's next look forward
    type          text NOT NULL, -- the provider's name for it
    event         text NOT NULL, -- ours, or empty if it is only a reason to read
    object_id     text COLLATE "C" NOT NULL, -- as in messages.provider_id
    part_id       text NOT NULL, -- a dispute or refund of that object, or empty
    scope         text NOT NULL, -- the connected account or the environment, or empty
    error         text,
    detail        jsonb,
    PRIMARY KEY (destination, event_id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on);

CREATE INDEX hints_due ON outbox.hints (destination, due_at) WHERE forget_at IS NULL;
CREATE INDEX hints_open ON outbox.hints (object_id) WHERE forget_at IS NULL;
CREATE INDEX hints_done ON outbox.hints (forget_at) WHERE forget_at IS NOT NULL;
CREATE INDEX hints_by_message ON outbox.hints (message_id) WHERE forget_at IS NULL;

-- What became of a message after its provider accepted it. The view provider_events shows it.
CREATE TABLE outbox.message_events (
    message_id      bigint,
    event           text COLLATE "C",
    object_id       text COLLATE "C", -- what tells two such events apart: a refund, a dispute or the provider's event
    at              timestamptz NOT NULL,
    needs_attention boolean NOT NULL,
    detail          jsonb, -- null once the message is erased
    PRIMARY KEY (message_id, event, object_id)
);

CREATE INDEX message_events_to_attend ON outbox.message_events (message_id) WHERE needs_attention;
