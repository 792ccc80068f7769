-- Limits on money. outbox.intend asks here before it begins an attempt, so the limits bind
-- every daemon of every release, whichever way the message came to be sent.
--
-- A destination's charges are screened under an advisory lock, which lasts until their attempts
-- are committed. It is exclusive if the destination has limits, or if one of them is a retry.
-- Other charges share it: they need only see every retry, and be seen by it.

-- An amount in its currency's own units. money.Format in Go has the same lists.
CREATE OR REPLACE FUNCTION outbox.format_money(amount numeric, currency text) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT to_char(amount * 0.1 ^ places, 'FM999,999,999,999,999,999,999,999,990' || CASE
        WHEN places = 0 OR (upper(currency) IN ('ISK', 'UGX') AND amount % 100 = 0) THEN '' ELSE '.' || repeat('0', places) END) || ' ' || upper(currency)
    FROM (SELECT CASE
        WHEN upper(currency) = ANY ('{BIF,CLP,DJF,GNF,JPY,KMF,KRW,MGA,PYG,RWF,VND,VUV,XAF,XOF,XPF}') THEN 0
        WHEN upper(currency) = ANY ('{BHD,JOD,KWD,OMR,TND}') THEN 3 ELSE 2 END) decimals (places));

CREATE OR REPLACE FUNCTION outbox.has_limits(rules outbox.money_rules) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN num_nonnulls(rules.max_amount, rules.max_total, rules.repeat_window) > 0;

-- A destination's rules. It has the owner's rights, so that row-level security cannot turn the limits off.
CREATE OR REPLACE FUNCTION outbox.rules_of(name text) RETURNS outbox.money_rules
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT r FROM outbox.money_rules r WHERE destination = name);
END $$;

-- The first key keeps these locks apart from an application's, and from another outbox's.
CREATE OR REPLACE FUNCTION outbox.lock_money(name text, exclusive boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF exclusive THEN
        PERFORM pg_advisory_xact_lock('outbox.money_rules'::regclass::integer, hashtext(name));
    ELSE
        PERFORM pg_advisory_xact_lock_shared('outbox.money_rules'::regclass::integer, hashtext(name));
    END IF;
END $$;

-- Whether a message's doubt comes from a request of its own, which was screened. A restore, an
-- import and the watchdog also put messages in doubt, and those have never been. Nor has a
-- correction, whatever became of the requests before it.
CREATE OR REPLACE FUNCTION outbox.is_resend(id bigint) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT kind = 'attempt' FROM outbox.journal
        WHERE message_id = id AND ((kind = 'attempt' AND outcome = 'doubt' AND NOT late) OR (kind = 'action' AND outcome IN ('resolve', 'replace')))
        ORDER BY at DESC LIMIT 1) IS TRUE;

-- The key of a like charge that was tried since this one's first decline, and may be paid.
-- `admitted` has those that begin in the same batch, which the ledger does not show yet.
CREATE OR REPLACE FUNCTION outbox.like_since_decline(charge bigint, c outbox.charge, admitted outbox.recent_charges[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    declined timestamptz := (
        SELECT least(finished_at, (SELECT declined_at FROM outbox.declines WHERE charge_id = charge)) FROM outbox.messages WHERE id = charge);
BEGIN
    RETURN (
        SELECT dedupe_key FROM outbox.messages WHERE id = (
            SELECT a.charge_id FROM unnest(admitted) a
            WHERE a.customer = c.customer AND a.amount = c.amount AND a.currency = c.currency AND a.charge_id <> charge
            UNION ALL
            SELECT k.message_id FROM outbox.charges k
            WHERE k.customer = c.customer AND k.amount = c.amount AND k.currency = c.currency AND k.message_id <> charge
              AND outbox.may_be_paid(k.message_id) AND outbox.last_begun(k.message_id) >= coalesce(declined, '-infinity')
            LIMIT 1));
END $$;

-- The key of an unfinished retry of a like charge.
CREATE OR REPLACE FUNCTION outbox.like_being_retried(charge bigint, c outbox.charge) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT f.dedupe_key
        FROM (SELECT message_id FROM outbox.charges
              WHERE customer = c.customer AND amount = c.amount AND currency = c.currency AND message_id <> charge OFFSET 0) k,
             -- A retry of a paid charge makes no request, and most charges are paid.
             LATERAL (SELECT id FROM outbox.messages WHERE id = k.message_id AND state <> 'sent' OFFSET 0) unpaid,
             outbox.follow_ups_of(unpaid.id) f
        WHERE f.kind = 'retry' AND f.state = ANY ('{pending,processing,unknown}')
        LIMIT 1);
END $$;

-- Each rule that a charge, or a retry of it, is over. `spent` is the day's total of the other charges.
CREATE OR REPLACE FUNCTION outbox.objections(
    rules outbox.money_rules, charge bigint, c outbox.charge, is_retry boolean, any_retries boolean, spent numeric,
    admitted outbox.recent_charges[]
) RETURNS TABLE (rule text, reason text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most  numeric := rules.max_amount -> c.currency;
    other text;
BEGIN
    IF c.amount IS NULL THEN
        RETURN QUERY VALUES ('no_amount', 'its amount is not on record, so the limits cannot be checked');
        RETURN;
    END IF;
    IF rules.max_amount IS NOT NULL AND (c.amount <= most) IS NOT TRUE THEN
        RETURN QUERY VALUES ('max_amount', outbox.format_money(c.amount, c.currency) || ' is over max_amount, which '
            || coalesce('is ' || outbox.format_money(most, c.currency), 'does not list ' || upper(c.currency)));
    END IF;
    most := rules.max_total -> c.currency;
    IF rules.max_total IS NOT NULL AND (spent + c.amount <= most) IS NOT TRUE THEN
        RETURN QUERY VALUES ('max_total', format('%s would make %s in 24 hours, over max_total, which %s',
            outbox.format_money(c.amount, c.currency), outbox.format_money(spent + c.amount, c.currency),
            coalesce('is ' || outbox.format_money(most, c.currency), 'does not list ' || upper(c.currency))));
    END IF;
    IF rules.repeat_window IS NOT NULL THEN
        SELECT m.dedupe_key INTO other
        FROM outbox.recent_charges r, LATERAL (SELECT dedupe_key, state, provider_id, doubt_since FROM outbox.messages WHERE id = r.charge_id OFFSET 0) m
        WHERE r.customer = c.customer AND r.amount = c.amount AND r.begun_at > now() - rules.repeat_window
          -- IS TRUE keeps the planner on recent_charges_alike.
          AND (r.currency = c.currency AND r.destination = rules.destination AND r.charge_id <> charge) IS TRUE
          AND (r.counted
               OR (m.state = 'declined' AND m.provider_id IS NOT NULL AND (SELECT closed_at FROM outbox.charges WHERE message_id = r.charge_id) IS NULL)
               -- A restore may have forgotten its payment. A permit is a look's proof that there was none.
               OR (m.doubt_since IS NOT NULL AND (SELECT permit_until FROM outbox.queue WHERE message_id = r.charge_id) IS NULL))
        LIMIT 1;
        IF FOUND THEN
            RETURN QUERY VALUES ('repeat_window', format('%s also charges %s %s, within repeat_window',
                other, c.customer, outbox.format_money(c.amount, c.currency)));
            RETURN;
        END IF;
    END IF;
    IF is_retry THEN
        other := outbox.like_since_decline(charge, c, admitted);
    ELSIF any_retries THEN
        other := outbox.like_being_retried(charge, c);
    END IF;
    IF other IS NOT NULL THEN
        RETURN QUERY VALUES ('like_charge', format('%s also charges %s %s, and %s', other, c.customer, outbox.format_money(c.amount, c.currency),
            CASE WHEN is_retry THEN 'was tried since the decline' ELSE 'is a retry that is not finished' END));
    END IF;
END $$;

-- Screens one message, and returns whether its attempt may begin. If so, it is counted. `given` is
-- what the worker read in the payload. The caller has locked the destination. `totals` carries
-- the day's total of each currency from one message to the next, so that a batch adds it up once.
-- `admitted` carries the charges that may begin.
CREATE OR REPLACE FUNCTION outbox.screen_one(
    rules outbox.money_rules, message bigint, token bigint, given outbox.charge, any_retries boolean, moment timestamptz,
    INOUT totals jsonb, INOUT admitted outbox.recent_charges[], OUT may_begin boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    repeats  CONSTANT text[] := '{repeat_window,like_charge}';
    in_doubt boolean;
    follows  record;
    charge   bigint := message;
    c        outbox.charge := given;
    asked    outbox.approvals;
    spent    numeric;
BEGIN
    may_begin := false;
    -- The same tests as in outbox.intend, so that nothing is counted that then does not begin.
    SELECT doubt_since IS NOT NULL INTO in_doubt FROM outbox.messages WHERE id = message AND state = 'pending' FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        PERFORM FROM outbox.queue WHERE message_id = message AND (lease_id = token AND started_at IS NULL AND due_at > moment) IS TRUE
        FOR UPDATE SKIP LOCKED;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    SELECT kind INTO follows FROM outbox.follow_ups WHERE message_id = message;
    IF FOUND THEN
        IF current_setting('dispatcher.knows_follow_ups', true) IS DISTINCT FROM 'on' OR outbox.may_follow(message) IS NOT TRUE THEN
            -- Its next look says what becomes of it.
            UPDATE outbox.queue SET lease_id = NULL, permit_until = NULL, due_at = moment + interval '1 second' WHERE message_id = message;
            INSERT INTO outbox.wake (destination, rank, due_at) SELECT destination, rank, due_at FROM outbox.queue WHERE message_id = message;
            RETURN;
        ELSIF follows.kind <> 'retry' THEN
            may_begin := true;
            RETURN;
        END IF;
        charge := outbox.charge_followed(message);
    END IF;
    IF c.amount IS NULL OR charge IS DISTINCT FROM message THEN
        SELECT k.amount, k.currency, k.customer, k.account INTO c.amount, c.currency, c.customer, c.account
        FROM outbox.charges k WHERE message_id = charge;
    END IF;

    IF rules.max_total IS NOT NULL AND c.amount IS NOT NULL THEN
        totals := totals || jsonb_build_object(c.currency, coalesce((totals -> c.currency)::numeric, outbox.spent(rules.destination, c.currency)));
        spent := (totals -> c.currency)::numeric - outbox.spent_on(rules.destination, c.currency, charge);
    END IF;

    SELECT * INTO asked FROM outbox.approvals
    WHERE message_id = message
      AND (amount, currency, customer, account) IS NOT DISTINCT FROM (c.amount, coalesce(c.currency, ''), coalesce(c.customer, ''), coalesce(c.account, ''));
    IF FOUND AND asked.approved_at IS NULL THEN
        -- Whatever made it due, and whatever the limits are now, only a person releases it.
        PERFORM outbox.set_aside(asked);
        RETURN;
    ELSIF (asked.rules && repeats) IS NOT TRUE AND NOT (in_doubt AND outbox.is_resend(message))
          AND (c.amount IS NOT NULL OR outbox.has_limits(rules) OR follows.kind = 'retry') THEN
        -- A person who approved an amount was not told of a like charge that has gone out since.
        SELECT array_agg(o.rule), string_agg(o.reason, '; ') INTO asked.rules, asked.reason
        FROM outbox.objections(rules, charge, c, follows.kind IS NOT NULL, any_retries, spent, admitted) o
        WHERE asked.approved_at IS NULL OR o.rule = ANY (repeats);
        IF asked.reason IS NOT NULL THEN
            PERFORM outbox.ask_approval(message, c, asked.rules, asked.reason);
            RETURN;
        END IF;
    END IF;

    IF spent IS NOT NULL THEN
        totals := totals || jsonb_build_object(c.currency, spent + c.amount);
    END IF;
    admitted := admitted || ROW(charge, clock_timestamp(), c.amount, true, rules.destination, c.currency, c.customer)::outbox.recent_charges;
    IF rules.counts_for IS NOT NULL AND c.amount IS NOT NULL THEN
        PERFORM outbox.count_charges(admitted[cardinality(admitted):]);
    END IF;
    may_begin := true;
END $$;

-- Screens a batch of outbox.intend, and returns the ids whose attempts may not begin.
CREATE OR REPLACE FUNCTION outbox.screen(ids bigint[], tokens bigint[], charged outbox.charge[], moment timestamptz) RETURNS bigint[]
LANGUAGE plpgsql SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    kept_back   bigint[] := '{}';
    lane        record;
    rules       outbox.money_rules;
    any_retries boolean;
    totals      jsonb;
    admitted    outbox.recent_charges[] := '{}';
    may_begin   boolean;
    i           integer;
BEGIN
    -- In order of name, since a batch of the first release can have several destinations.
    FOR lane IN
        SELECT q.destination, array_agg(n::integer ORDER BY n) AS places, bool_or(f.kind = 'retry') IS TRUE AS retries,
               bool_or(f.kind IS NOT NULL OR EXISTS (SELECT FROM outbox.approvals WHERE message_id = id OFFSET 0)) AS unusual,
               EXISTS (SELECT FROM outbox.money_rules r WHERE r.destination = q.destination AND outbox.has_limits(r)) AS limited
        FROM unnest(ids) WITH ORDINALITY given (id, n)
        CROSS JOIN LATERAL (SELECT destination FROM outbox.queue WHERE message_id = id OFFSET 0) q
        LEFT JOIN LATERAL (SELECT kind FROM outbox.follow_ups WHERE message_id = id OFFSET 0) f ON true
        GROUP BY q.destination
        HAVING bool_or((charged[n]).amount IS NOT NULL)
            OR EXISTS (SELECT FROM outbox.lanes l WHERE l.destination = q.destination AND outbox.has_trait(l, 'moves_money'))
        ORDER BY q.destination
    LOOP
        PERFORM outbox.lock_money(lane.destination, lane.limited OR lane.retries);
        -- Read under the lock, so that a charge either meets new limits or is committed before they count.
        rules := outbox.rules_of(lane.destination);
        any_retries := (SELECT message_id FROM outbox.follow_ups WHERE kind = 'retry' ORDER BY message_id DESC LIMIT 1) IS NOT NULL;
        CONTINUE WHEN NOT (outbox.has_limits(rules) OR lane.unusual OR any_retries);

        IF outbox.has_limits(rules) AND NOT lane.limited THEN
            PERFORM outbox.lock_money(lane.destination, true);
        END IF;
        IF rules.recall_before IS NOT NULL AND NOT outbox.recall_charges(lane.destination) THEN
            kept_back := kept_back || ARRAY(SELECT ids[place] FROM unnest(lane.places) place);
            CONTINUE;
        END IF;
        totals := '{}';
        FOREACH i IN ARRAY lane.places LOOP
            SELECT * INTO totals, admitted, may_begin
            FROM outbox.screen_one(rules, ids[i], tokens[i], charged[i], any_retries, moment, totals, admitted);
            IF NOT may_begin THEN
                kept_back := kept_back || ids[i];
            END IF;
        END LOOP;
    END LOOP;
    RETURN kept_back;
END $$;
