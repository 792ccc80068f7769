-- A process's settings for a destination that moves money, named as in money_rules.
ALTER TABLE outbox.registrations ADD COLUMN money jsonb;

-- What applies to a destination now, worked out from the registrations by money_rules.sql.
-- A null is a setting that is off. A destination with none has no row.
CREATE TABLE outbox.money_rules (
    destination   text COLLATE "C" PRIMARY KEY,
    max_amount    jsonb, -- by currency, in lower case
    max_total     jsonb,
    repeat_window interval,
    retry_delays  interval[],
    retry_since   timestamptz, -- some schedule has been set without a break since
    watch_for     interval,
    limited_by    jsonb NOT NULL DEFAULT '{}', -- for each setting, the place of the last process that had it
    -- How far back recent_charges must reach. It is null if no limit counts earlier charges.
    counts_for    interval,
    -- Messages below this id are still to be read into recent_charges. It is null once all are.
    recall_before bigint
);

-- The charges that limits count, of destinations that have such limits. A retry is its charge's.
CREATE TABLE outbox.recent_charges (
    charge_id   bigint PRIMARY KEY,
    begun_at    timestamptz NOT NULL,
    amount      bigint NOT NULL,
    counted     boolean NOT NULL, -- it is paid, processing, in flight or in doubt
    destination text COLLATE "C" NOT NULL,
    currency    text COLLATE "C" NOT NULL,
    customer    text COLLATE "C" NOT NULL
);

CREATE INDEX recent_charges_alike ON outbox.recent_charges (customer, amount, begun_at);
CREATE INDEX recent_charges_by_age ON outbox.recent_charges (destination, begun_at);

-- The counted amounts of recent_charges, added up by the minute. Each session
-- writes rows of its own, so that recording a decline waits for nobody.
CREATE TABLE outbox.spending (
    destination text COLLATE "C" NOT NULL,
    currency    text COLLATE "C" NOT NULL,
    minute      timestamptz NOT NULL,
    writer      integer NOT NULL, -- a backend's process id, or 0 once a heartbeat has merged the minute's rows
    amount      numeric NOT NULL,
    PRIMARY KEY (destination, currency, minute, writer)
) WITH (fillfactor = 70);

-- The charges and retries that wait for a person, or were approved and are not finished.
CREATE TABLE outbox.approvals (
    message_id  bigint PRIMARY KEY,
    asked_at    timestamptz NOT NULL,
    approved_at timestamptz,
    -- What an approval is for. The amount is null if it could not be told.
    amount      bigint,
    currency    text NOT NULL,
    customer    text NOT NULL,
    account     text NOT NULL,
    destination text COLLATE "C" NOT NULL,
    rules       text[] NOT NULL, -- those that it is over
    reason      text NOT NULL
);

-- Until an outbox has a retry, no charge need ask whether a like one is being retried.
CREATE INDEX follow_ups_retries ON outbox.follow_ups (message_id) WHERE kind = 'retry';
