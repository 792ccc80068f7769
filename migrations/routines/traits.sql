-- How a destination behaves. Its sender declares traits (dedupe.Traits in Go), and
-- the daemon stores them in the destination's lane when it starts. Every other
-- routine asks here, and knows no sender's name.

-- Whether a lane has a trait, named by its JSON key. It is false for a lane that
-- was never served, and for no lane at all. It is one expression and has no SET
-- clause, so that PostgreSQL inlines it.
--
-- A daemon of the first release writes the type and leaves the traits alone. So
-- the traits count only if they were written for the lane's present type.
-- Otherwise the type is one of that release's three, whose traits are listed here.
CREATE OR REPLACE FUNCTION outbox.has_trait(lane outbox.lanes, trait text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (CASE
    WHEN starts_with(lane.destination, 'ep_') THEN trait = 'may_repeat' -- a customer's endpoint
    WHEN lane.traits ->> 'type' = lane.type THEN lane.traits -> trait = 'true'
    WHEN lane.type = 'webhook' THEN trait = 'may_repeat'
    WHEN lane.type = 'resend' THEN trait IN ('retried_in_doubt', 'window_from_doubt', 'final_at_once')
    WHEN lane.type = 'stripe' THEN trait IN ('retried_in_doubt', 'resent_if_not_found', 'moves_money')
END) IS TRUE;

-- Whether a destination's messages may arrive more than once. An endpoint's may
-- even before it has a lane.
CREATE OR REPLACE FUNCTION outbox.may_repeat(name text) RETURNS boolean
LANGUAGE sql STABLE
RETURN starts_with(name, 'ep_')
    OR EXISTS (SELECT FROM outbox.lanes l WHERE l.destination = name AND outbox.has_trait(l, 'may_repeat'));

-- Whether a sent message may be sent again. That depends on how it was sent, which its
-- own columns show: only a provider gives an id, and only a message that may repeat gets
-- a delivery_at. One that was imported or resolved may have neither. It goes by its lane,
-- unless the lane's type has changed since.
CREATE OR REPLACE FUNCTION outbox.may_replay(name text, provider_id text, delivery_at timestamptz, sent_at timestamptz) RETURNS boolean
LANGUAGE sql STABLE
RETURN provider_id IS NULL AND (delivery_at IS NOT NULL OR (
    outbox.may_repeat(name) AND NOT EXISTS (SELECT FROM outbox.lanes l WHERE l.destination = name AND l.retyped_at >= sent_at)));

CREATE OR REPLACE FUNCTION outbox.note_new_type() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.retyped_at := clock_timestamp();
    NEW.former_type := CASE WHEN NOT outbox.has_trait(OLD, 'may_repeat') THEN OLD.type END;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER note_new_type BEFORE UPDATE OF type ON outbox.lanes
FOR EACH ROW WHEN (OLD.type <> NEW.type)
EXECUTE FUNCTION outbox.note_new_type();

-- The first release's name for outbox.may_repeat.
--
-- A role that the first release's --grant set up may call only that release's functions.
-- So a released function that needs a newer one runs with its owner's rights: this one,
-- claim_lane and refusal. claim and expire must not. They write to the messages, and an
-- application's own trigger there would get the owner's rights and lose its search_path.
CREATE OR REPLACE FUNCTION outbox.is_webhook(name text) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN outbox.may_repeat(name);
