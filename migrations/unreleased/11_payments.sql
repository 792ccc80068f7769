-- The messages that retry, void or refund a charge. They have no row in outbox.charges.
CREATE TABLE outbox.follow_ups (
    message_id bigint PRIMARY KEY,
    amount     bigint, -- of a refund that names one
    has_turn   boolean NOT NULL DEFAULT false,
    kind       text NOT NULL, -- retry, void or refund
    charge_key text COLLATE "C" NOT NULL,
    key_hash   text COLLATE "C" -- of its own key
);
CREATE INDEX follow_ups_by_charge ON outbox.follow_ups (charge_key, message_id);
CREATE UNIQUE INDEX follow_ups_turn ON outbox.follow_ups (charge_key) WHERE has_turn;

-- One row for each charge that was ever declined. It outlives the charge's payload.
CREATE TABLE outbox.declines (
    charge_id        bigint PRIMARY KEY,
    declined_at      timestamptz NOT NULL,
    last_declined_at timestamptz NOT NULL,
    next_try_at      timestamptz,
    exhausted_at     timestamptz,
    next_look_at     timestamptz,
    tries_added      integer NOT NULL DEFAULT 0, -- by retry_declined
    destination      text COLLATE "C" NOT NULL,
    taken_key        text COLLATE "C", -- the key that the next scheduled retry could not have
    -- The declined tries, oldest first. Each has method, mandate, code and advice.
    tries            jsonb NOT NULL
);
CREATE INDEX declines_to_retry ON outbox.declines (destination, next_try_at) WHERE next_try_at IS NOT NULL;
CREATE INDEX declines_to_read ON outbox.declines (destination, next_look_at) WHERE next_look_at IS NOT NULL;
CREATE INDEX declines_stopped ON outbox.declines (destination) WHERE taken_key IS NOT NULL;

-- Every refund that the provider has shown for a charge, whoever made it.
CREATE TABLE outbox.refunds (
    charge_id   bigint NOT NULL,
    amount      bigint NOT NULL,
    provider_id text COLLATE "C" NOT NULL,
    state       text NOT NULL, -- pending, succeeded or failed
    key_hash    text COLLATE "C", -- of the key in its billing_key, which may be any text
    PRIMARY KEY (charge_id, provider_id)
);

-- closed_at is when the charge's intent was first seen cancelled.
ALTER TABLE outbox.charges ADD COLUMN closed_at timestamptz, ADD COLUMN disputed_at timestamptz;

ALTER TYPE outbox.change
    ADD ATTRIBUTE waiting boolean, -- for another message, which is no time spent trying
    ADD ATTRIBUTE sighting json;   -- for outbox.follow_payment
