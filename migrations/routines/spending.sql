-- What max_total and repeat_window count. Reading it from the ledger would cost more as the ledger
-- grows, so a destination with such a limit has its recent charges in outbox.recent_charges, and
-- their sums in outbox.spending. A destination with neither limit writes to neither table.
--
-- Where two writers race, a charge is counted when it need not be, and never the other way.

-- A charge and its retries, which all pay the one intent.
CREATE OR REPLACE FUNCTION outbox.tries_of(charge bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN charge || ARRAY(SELECT id FROM outbox.follow_ups_of(charge) WHERE kind = 'retry');
END $$;

-- Whether a charge is paid, processing, in flight or in doubt, by itself or by a retry.
CREATE OR REPLACE FUNCTION outbox.may_be_paid(charge bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tries bigint[] := outbox.tries_of(charge);
BEGIN
    RETURN EXISTS (SELECT FROM outbox.messages
                   WHERE id = ANY (tries) AND (state = ANY ('{sent,processing,unknown}') OR doubt_since IS NOT NULL) IS TRUE);
END $$;

-- When the last request for a charge or a retry of it began. One that was imported, or
-- that a look found, has no request on record, and goes by when it was settled or doubted.
-- So does a decline that was paid by hand, which is one that no retry has paid.
CREATE OR REPLACE FUNCTION outbox.last_begun(charge bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tries   bigint[] := outbox.tries_of(charge);
    by_hand boolean := EXISTS (SELECT FROM outbox.declines WHERE charge_id = charge)
        AND NOT EXISTS (SELECT FROM outbox.follow_ups_of(charge) WHERE kind = 'retry' AND state = ANY ('{sent,processing}'));
BEGIN
    RETURN (
        SELECT max(coalesce(
            greatest(q.started_at, (SELECT max(at) FROM outbox.journal WHERE message_id = m.id AND kind = 'attempt'),
                     CASE WHEN by_hand AND m.id = charge THEN coalesce(m.sent_at, m.doubt_since) END),
            m.sent_at, CASE WHEN m.state = 'declined' THEN m.finished_at END, CASE WHEN m.doubt_since IS NOT NULL THEN greatest(m.doubt_since, q.doubt_until) END))
        FROM outbox.messages m LEFT JOIN LATERAL (SELECT * FROM outbox.queue WHERE message_id = m.id OFFSET 0) q ON true
        WHERE m.id = ANY (tries));
END $$;

-- The first minute that counts towards max_total. A charge counts for up to a minute over 24 hours.
CREATE OR REPLACE FUNCTION outbox.first_minute() RETURNS timestamptz
LANGUAGE sql STABLE
RETURN date_trunc('minute', now() - interval '24 hours', 'UTC');

-- What a destination's charges of the last 24 hours add up to.
CREATE OR REPLACE FUNCTION outbox.spent(name text, unit text) RETURNS numeric
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum(amount), 0) FROM outbox.spending WHERE destination = name AND currency = unit AND minute >= outbox.first_minute());
END $$;

-- One charge's part of that.
CREATE OR REPLACE FUNCTION outbox.spent_on(name text, unit text, charge bigint) RETURNS numeric
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT amount FROM outbox.recent_charges
        WHERE charge_id = charge AND (counted AND destination = name AND currency = unit AND begun_at >= outbox.first_minute()) IS TRUE), 0);
END $$;

-- Writes rows of recent_charges, and keeps the sums in step. Nothing else adds or changes one that is counted.
CREATE OR REPLACE FUNCTION outbox.count_charges(given outbox.recent_charges[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    had outbox.recent_charges[] := ARRAY(
        SELECT r FROM unnest(given) g, LATERAL (SELECT r FROM outbox.recent_charges r WHERE charge_id = g.charge_id FOR UPDATE) locked);
BEGIN
    WITH written AS (
        INSERT INTO outbox.recent_charges SELECT * FROM unnest(given)
        ON CONFLICT (charge_id) DO UPDATE
        SET begun_at = excluded.begun_at, amount = excluded.amount, counted = excluded.counted,
            destination = excluded.destination, currency = excluded.currency, customer = excluded.customer
    )
    INSERT INTO outbox.spending AS s
    SELECT destination, currency, date_trunc('minute', begun_at, 'UTC'), pg_backend_pid(), sum(amount * sign)
    FROM (SELECT *, 1 AS sign FROM unnest(given) UNION ALL SELECT *, -1 FROM unnest(had)) moved
    WHERE counted AND begun_at >= outbox.first_minute() GROUP BY 1, 2, 3
    ON CONFLICT (destination, currency, minute, writer) DO UPDATE SET amount = s.amount + excluded.amount;
END $$;

-- Brings a charge's count in line with the ledger, after a result for it or for a retry of it.
-- `paid_now` is for a decline that turns out to be paid, which no request may have caused.
CREATE OR REPLACE FUNCTION outbox.recount(message bigint, rules outbox.money_rules, paid_now boolean) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    follows record;
    charge  bigint := message;
    r       outbox.recent_charges;
BEGIN
    SELECT kind INTO follows FROM outbox.follow_ups WHERE message_id = message;
    IF follows.kind <> 'retry' THEN
        RETURN;
    ELSIF FOUND THEN
        charge := outbox.charge_followed(message);
    END IF;

    SELECT * INTO r FROM outbox.recent_charges WHERE charge_id = charge FOR UPDATE;
    IF FOUND THEN
        IF r.counted = outbox.may_be_paid(charge) THEN
            RETURN;
        END IF;
        r.counted := NOT r.counted;
        r.begun_at := CASE WHEN r.counted THEN clock_timestamp() ELSE r.begun_at END;
    ELSE
        SELECT charge, CASE WHEN paid_now THEN clock_timestamp() ELSE coalesce(outbox.last_begun(charge), clock_timestamp()) END,
               amount, outbox.may_be_paid(charge), rules.destination, currency, customer
        INTO r FROM outbox.charges WHERE message_id = charge;
    END IF;
    IF r.charge_id IS NOT NULL THEN
        PERFORM outbox.count_charges(ARRAY[r]);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION outbox.count_result() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.recount(NEW.id, r, OLD.state = 'declined')
    FROM outbox.money_rules r WHERE destination = NEW.destination AND counts_for IS NOT NULL;
    RETURN NULL;
END $$;

-- A request was answered, or a look or a person has settled the message. Delivered webhooks are left out.
CREATE OR REPLACE TRIGGER count_result AFTER UPDATE OF state, doubt_since ON outbox.messages
FOR EACH ROW WHEN (NEW.delivery_at IS NULL AND CASE WHEN NEW.state = ANY ('{pending,failed,cancelled}')
                   THEN NEW.doubt_since IS NULL AND OLD.doubt_since IS NOT NULL ELSE NEW.state <> OLD.state END)
EXECUTE FUNCTION outbox.count_result();

-- A look found a charge that has no request on record, as after a restore. Its amount is stored after its state.
CREATE OR REPLACE FUNCTION outbox.count_found() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.recount(NEW.message_id, r, false) FROM outbox.money_rules r
    WHERE counts_for IS NOT NULL AND destination = (SELECT destination FROM outbox.messages WHERE id = NEW.message_id AND state <> 'pending');
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER count_found AFTER INSERT ON outbox.charges
FOR EACH ROW EXECUTE FUNCTION outbox.count_found();

-- Notes charges that are in doubt with no request on record, as after a restore. Any of them may have been
-- paid, so repeat_window must know them. max_total does not count them: that would stop a whole backlog.
CREATE OR REPLACE FUNCTION outbox.note_doubted(name text, ids bigint[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF EXISTS (SELECT FROM outbox.money_rules WHERE destination = name AND counts_for IS NOT NULL) THEN
        INSERT INTO outbox.recent_charges AS r
        SELECT m.id, now(), p.amount, false, name, p.currency, p.customer
        FROM outbox.messages m, LATERAL (SELECT amount, currency, customer FROM outbox.payments WHERE dedupe_key = m.dedupe_key OFFSET 0) p
        -- Nobody has checked these payloads yet, and a long text would not fit the index.
        WHERE m.id = ANY (ids) AND p.amount IS NOT NULL AND octet_length(p.currency || p.customer) <= 1000
        ON CONFLICT (charge_id) DO UPDATE
        SET begun_at = excluded.begun_at, amount = excluded.amount, destination = name, currency = excluded.currency, customer = excluded.customer
        WHERE NOT r.counted;
    END IF;
END $$;

-- Reads some finished messages into recent_charges, and returns whether any was recent.
CREATE OR REPLACE FUNCTION outbox.recall_finished(ids bigint[], rules outbox.money_rules) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    since timestamptz := now() - rules.counts_for - interval '1 minute';
BEGIN
    ids := ARRAY(SELECT id FROM outbox.messages
                 WHERE id = ANY (ids) AND (state = ANY ('{sent,declined}') AND coalesce(sent_at, finished_at) > since) IS TRUE);
    -- An imported charge has only its payload.
    PERFORM outbox.keep_charge(m.id, m.payload) FROM outbox.messages m
    WHERE m.id = ANY (ids) AND NOT EXISTS (SELECT FROM outbox.charges WHERE message_id = m.id OFFSET 0)
      AND NOT EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = m.id OFFSET 0);
    PERFORM outbox.count_charges(ARRAY(
        SELECT ROW(m.id, least(coalesce(m.sent_at, m.finished_at), now()), c.amount, m.state = 'sent', m.destination, c.currency, c.customer)::outbox.recent_charges
        FROM outbox.messages m, LATERAL (SELECT * FROM outbox.charges WHERE message_id = m.id OFFSET 0) c
        WHERE m.id = ANY (ids) AND NOT EXISTS (
            SELECT FROM outbox.recent_charges WHERE charge_id = m.id AND (counted OR m.state <> 'sent') OFFSET 0)));
    RETURN ids <> '{}';
END $$;

-- Counts the charges that were made before a limit was set, or lengthened. It works for about a
-- second, and returns whether it is done. Until then, none of the destination's charges begins.
--
-- It walks back from the destination's newest message until a whole slice is old. Then it takes the
-- older messages that finished lately, and those in doubt. Its cost follows the recent charges alone.
CREATE OR REPLACE FUNCTION outbox.recall_charges(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '5s' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    slice CONSTANT integer := 10000;
    began timestamptz := clock_timestamp();
    rules outbox.money_rules;
    ids   bigint[];
    more  boolean := true;
BEGIN
    PERFORM outbox.lock_money(name, true);
    SELECT * INTO rules FROM outbox.money_rules WHERE destination = name AND recall_before IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    WHILE more LOOP
        IF clock_timestamp() > began + interval '1 second' THEN
            UPDATE outbox.money_rules SET recall_before = rules.recall_before WHERE destination = name;
            RETURN false;
        END IF;
        -- Given "= name", the planner may walk the primary key. Only messages_by_destination has this order.
        ids := ARRAY(SELECT id FROM outbox.messages WHERE destination >= name AND (destination, id) < (name, rules.recall_before)
                     ORDER BY destination DESC, id DESC LIMIT slice);
        rules.recall_before := coalesce(ids[cardinality(ids)], 0);
        more := outbox.recall_finished(ids, rules);
        more := more OR EXISTS (SELECT FROM outbox.messages WHERE id = rules.recall_before AND (created_at > now() - rules.counts_for) IS TRUE);
    END LOOP;

    PERFORM outbox.recall_finished(ARRAY(
        SELECT id FROM outbox.messages
        WHERE destination = name AND finished_at > now() - rules.counts_for - interval '1 minute' AND (id < rules.recall_before) IS TRUE
          AND payload IS NOT NULL AND state = ANY ('{sent,declined,cancelled}') ORDER BY destination, finished_at), rules);
    -- A charge with no row in outbox.charges has no request on record, and is only noted.
    PERFORM outbox.recount(message_id, rules, false) FROM outbox.queue q
    WHERE destination = name AND (rank = 0 OR watched)
      AND (EXISTS (SELECT FROM outbox.charges WHERE message_id = q.message_id OFFSET 0)
           OR EXISTS (SELECT FROM outbox.follow_ups WHERE message_id = q.message_id OFFSET 0));
    PERFORM outbox.note_doubted(name, ARRAY(
        SELECT message_id FROM outbox.queue WHERE destination = name AND (rank = 0 OR watched OR doubt_until IS NOT NULL)));
    UPDATE outbox.money_rules SET recall_before = NULL WHERE destination = name;
    RETURN true;
END $$;

-- Drops what no limit counts any more, and merges the sessions' sums of past minutes. Each heartbeat does a little.
CREATE OR REPLACE FUNCTION outbox.tidy_spending(name text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    most CONSTANT integer := 10000;
    -- With no limit, a day's rows stay all the same, since one that was just set may be using them.
    keep interval := coalesce((SELECT counts_for FROM outbox.money_rules WHERE destination = name), '24 hours');
BEGIN
    DELETE FROM outbox.recent_charges WHERE charge_id = ANY (ARRAY(
        SELECT charge_id FROM outbox.recent_charges WHERE destination = name AND begun_at < now() - keep - interval '2 minutes'
        ORDER BY begun_at LIMIT most FOR UPDATE SKIP LOCKED));
    WITH gone AS (
        DELETE FROM outbox.spending WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM outbox.spending
            WHERE destination = name AND (minute < outbox.first_minute() OR (writer <> 0 AND minute < now() - interval '2 minutes'))
            FOR UPDATE SKIP LOCKED))
        RETURNING *
    )
    INSERT INTO outbox.spending AS s
    SELECT name, currency, minute, 0, sum(amount) FROM gone WHERE minute >= outbox.first_minute() GROUP BY currency, minute
    ON CONFLICT (destination, currency, minute, writer) DO UPDATE SET amount = s.amount + excluded.amount;
END $$;
