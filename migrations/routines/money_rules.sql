-- Works out outbox.money_rules from the registrations, in each heartbeat:
--
--   max_amount, max_total  the lowest for each currency that all of them list
--   repeat_window          the longest
--   watch_for              the longest
--   retry_delays           as the daemon that started last has them, of those that have any
--
-- A daemon's registration stays until another daemon has taken over (see registrations.sql).
-- So its limits bind a drain, and a daemon of the first release, even while it is down.

-- The strictest of several limits by currency, or null if there are none.
CREATE OR REPLACE FUNCTION outbox.strictest(limits jsonb[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN cardinality(limits) > 0 THEN (
    SELECT coalesce(jsonb_object_agg(currency, most), '{}')
    FROM (SELECT e.key AS currency, min(e.value::numeric) AS most FROM unnest(limits) l, jsonb_each(l) e
          GROUP BY e.key HAVING count(*) = cardinality(limits)) listed) END;

-- Brings one destination's rules in line with its registrations.
CREATE OR REPLACE FUNCTION outbox.register_money_rules(mine outbox.registrations) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    had     outbox.money_rules;
    wanted  outbox.money_rules;
BEGIN
    -- The registrations are read under this lock, so that of two heartbeats the second sees the first's.
    LOOP
        SELECT * INTO had FROM outbox.money_rules WHERE destination = mine.scope FOR UPDATE;
        EXIT WHEN FOUND;
        IF mine.money IS NULL THEN
            RETURN;
        END IF;
        INSERT INTO outbox.money_rules (destination) VALUES (mine.scope) ON CONFLICT DO NOTHING;
    END LOOP;

    wanted := had;
    SELECT outbox.strictest(array_agg(s.max_amount) FILTER (WHERE s.max_amount IS NOT NULL)),
           outbox.strictest(array_agg(s.max_total) FILTER (WHERE s.max_total IS NOT NULL)),
           max(s.repeat_window), max(s.watch_for),
           (array_agg(s.retry_delays::text ORDER BY r.drain, r.started_at DESC, r.process) FILTER (WHERE s.retry_delays IS NOT NULL))[1]::interval[]
    INTO wanted.max_amount, wanted.max_total, wanted.repeat_window, wanted.watch_for, wanted.retry_delays
    FROM outbox.registrations r, jsonb_populate_record(NULL::outbox.money_rules, coalesce(r.money, '{}')) s
    WHERE r.scope = mine.scope AND (NOT r.drain OR outbox.is_recent(r.seen_at));

    -- No registration outlasts a drain. So a drain keeps each limit that it lacks, unless it was the last to set that one.
    wanted.limited_by := had.limited_by || (SELECT coalesce(jsonb_object_agg(name, mine.place), '{}') FROM jsonb_object_keys(mine.money) name);
    IF mine.drain THEN
        wanted.max_amount := coalesce(wanted.max_amount, CASE WHEN had.limited_by ->> 'max_amount' = mine.place THEN NULL ELSE had.max_amount END);
        wanted.max_total := coalesce(wanted.max_total, CASE WHEN had.limited_by ->> 'max_total' = mine.place THEN NULL ELSE had.max_total END);
        wanted.repeat_window := coalesce(wanted.repeat_window, CASE WHEN had.limited_by ->> 'repeat_window' = mine.place THEN NULL ELSE had.repeat_window END);
    END IF;
    wanted.retry_since := CASE WHEN wanted.retry_delays IS NOT NULL THEN coalesce(had.retry_since, now()) END;

    wanted.counts_for := CASE WHEN num_nonnulls(wanted.max_total, wanted.repeat_window) > 0 THEN greatest(wanted.repeat_window, '24 hours') END;
    IF wanted.counts_for IS NULL THEN
        wanted.recall_before := NULL;
    ELSIF wanted.counts_for > coalesce(had.counts_for, '0') THEN
        wanted.recall_before := 9223372036854775807; -- above every id
    END IF;

    IF num_nonnulls(wanted.max_amount, wanted.max_total, wanted.repeat_window, wanted.retry_delays, wanted.watch_for) = 0 THEN
        DELETE FROM outbox.money_rules WHERE destination = mine.scope;
    ELSIF wanted IS DISTINCT FROM had THEN
        UPDATE outbox.money_rules
        SET max_amount = wanted.max_amount, max_total = wanted.max_total, repeat_window = wanted.repeat_window, limited_by = wanted.limited_by,
            retry_delays = wanted.retry_delays, retry_since = wanted.retry_since, watch_for = wanted.watch_for,
            counts_for = wanted.counts_for, recall_before = wanted.recall_before
        WHERE destination = mine.scope;
    END IF;
END $$;

-- The same for a process that is starting. It must not send before its limits apply, so it
-- waits for other heartbeats, and fails if it cannot go on.
CREATE OR REPLACE FUNCTION outbox.start_money_rules(mine outbox.registrations) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '5s' AS $$
BEGIN
    PERFORM outbox.register_money_rules(mine);
END $$;
