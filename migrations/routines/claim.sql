-- Claiming: the one statement in which a process finds due rows and commits its leases
-- on them. It never waits for a row that an application has locked.
--
-- outbox.claim_due visits the lanes of the configured destinations.
-- outbox.claim_endpoints, in claim_endpoints.sql, visits those of endpoints, tenant by tenant.
-- outbox.claim_lane, in claim_lane.sql, takes the rows of one lane.
-- outbox.claim_new, in claim_new.sql, is a short cut for new webhooks. A new reason not to send must be checked there too.

-- Calls outbox.claim_lane with the rate and lease of `settings`. If it is `careful`, an error
-- rests the lane and comes back as news. That costs a subtransaction.
CREATE OR REPLACE FUNCTION outbox.visit_lane(
    lane outbox.lanes, token bigint, settings jsonb, careful boolean, room integer, bytes bigint, first_bytes bigint
) RETURNS outbox.lease[]
LANGUAGE plpgsql AS $$
DECLARE
    -- How long claims pass over a lane that raised an error.
    refused_for CONSTANT interval := '1 second';
    lease_for interval := make_interval(secs => (settings -> 'lease')::float8);
    rate      float8 := settings -> 'rate';
    news      outbox.lease;
BEGIN
    IF careful IS NOT TRUE THEN
        RETURN ARRAY(SELECT l FROM outbox.claim_lane(lane, token, lease_for, rate, room, bytes, first_bytes) l);
    END IF;
    BEGIN
        RETURN ARRAY(SELECT l FROM outbox.claim_lane(lane, token, lease_for, rate, room, bytes, first_bytes) l);
    EXCEPTION WHEN lock_not_available THEN
        RAISE;
    WHEN OTHERS THEN
        UPDATE outbox.lanes SET held_until = clock_timestamp() + refused_for WHERE destination = lane.destination;
        news.destination := lane.destination;
        news.caution := format('%s (SQLSTATE %s)', SQLERRM, SQLSTATE);
        RETURN ARRAY[news];
    END;
END $$;

-- Leases due rows for one process. `plan` says what the process has room for:
--   bytes      its free memory for large payloads
--   lanes      for each configured destination, by name:
--                room   how many more messages it can take
--                bytes  the size of the large payloads that it has claimed already
--                rate   requests a second, or 0 for no limit
--                lease  how long a lease lasts, in seconds
--   endpoints  the same for any endpoint that `busy` does not list, and also
--                free   how many more messages it can take for all endpoints together
--   busy       for endpoints that it is sending to: room, bytes, and
--                held   how many of its messages it has claimed already
--   tenants    how tenants share the room of the endpoints; see tenants.sql
--   careful    whether a lane that raises an error is to fail alone
-- A row with no message_id is news, by what else it has:
--   nothing                  claiming again at once may find more
--   destination              this removed endpoint has messages to cancel
--   destination and caution  this lane raised that error (only with `careful`)
--   tenant_key               this tenant had the last turn
--   tenant_key and size      the same, and some tenant found no memory for its first large payload
--
-- The enable_ settings leave the planner only index scans, here and in every function that
-- this one calls. Otherwise a plan that was cached while the queue was tiny would scan
-- all of the queue after a burst.
--
-- The lock_timeout is for locks on whole tables, as TRUNCATE takes them one by one.
CREATE OR REPLACE FUNCTION outbox.claim_due(token bigint, plan jsonb) RETURNS SETOF outbox.lease
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms'
AS $$
DECLARE
    more     boolean := outbox.fold_wakes();
    moment   timestamptz := clock_timestamp();
    bytes    bigint := plan -> 'bytes';
    leased   boolean := false;
    lane     outbox.lanes;
    settings jsonb;
    lease    outbox.lease;
    tenants  bigint[];
BEGIN
    FOR lane IN
        SELECT l.* FROM jsonb_object_keys(plan -> 'lanes') name, LATERAL (
            SELECT * FROM outbox.lanes WHERE destination = name AND ready_at <= moment FOR UPDATE SKIP LOCKED) l
    LOOP
        more := true;
        settings := plan -> 'lanes' -> lane.destination;
        FOREACH lease IN ARRAY outbox.visit_lane(lane, token, settings, plan -> 'careful' = 'true',
            room => (settings -> 'room')::integer,
            -- It may claim until it has as many bytes as are left free, which is half the difference between the two.
            bytes => greatest((bytes - (settings -> 'bytes')::bigint) / 2, 0),
            -- With no large payload claimed it may take one that is over its share, or that might never go.
            first_bytes => CASE WHEN settings -> 'bytes' = '0' THEN bytes ELSE 0 END)
        LOOP
            leased := lease.message_id IS NOT NULL;
            bytes := bytes - CASE WHEN lease.size > outbox.large_payload_bytes() THEN lease.size ELSE 0 END;
            RETURN NEXT lease;
        END LOOP;
    END LOOP;
    -- A lease tells as much.
    IF more AND NOT leased THEN
        RETURN NEXT NULL::outbox.lease;
    END IF;

    IF plan -> 'endpoints' -> 'free' > '0' THEN
        tenants := outbox.ready_tenants(plan, moment);
    END IF;
    IF tenants <> '{}' THEN
        -- However many endpoints hang, configured destinations keep room for the largest payload.
        RETURN QUERY SELECT * FROM outbox.claim_endpoints(token, plan, tenants, bytes - outbox.max_payload_bytes(), moment);
    END IF;
END $$;
