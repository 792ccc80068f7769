-- What a process reads of a message that it has leased. See load.sql.
CREATE TYPE outbox.loaded AS (
    id          bigint,
    dedupe_key  text COLLATE "C",
    state       text,
    priority    integer,
    ordered     boolean,
    created_at  timestamptz,
    send_after  timestamptz,
    send_before timestamptz,
    due_since   timestamptz,
    doubt_since timestamptz,
    traceparent text,
    provider_id text,
    unanswered  boolean, -- it has a send_before, and some attempt ended in doubt
    remembered  boolean, -- it waits for the provider to forget its key
    supersedes  boolean, -- it replaces a payload that left an object at the provider
    credential  text,
    request     bytea,
    payload     text     -- null if the request is frozen
);
