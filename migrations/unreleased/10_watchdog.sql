-- What the watchdogs of all processes have noticed, for status to show.
CREATE TABLE outbox.troubles (
    process     bigint NOT NULL, -- a random number, or 0 for what a sweep mended
    since       timestamptz NOT NULL,
    until       timestamptz NOT NULL, -- a row that is not written again by then no longer counts
    messages    bigint NOT NULL,
    kind        text NOT NULL,
    step        text NOT NULL,
    destination text COLLATE "C" NOT NULL,
    key         text NOT NULL, -- of one such message
    detail      text NOT NULL,
    PRIMARY KEY (process, kind, step, destination)
);

-- A role that could read the status keeps that right, however it was granted.
DO $readers$
DECLARE
    reader regrole;
BEGIN
    FOR reader IN
        SELECT grantee FROM pg_catalog.pg_class, pg_catalog.aclexplode(relacl)
        WHERE oid = 'outbox.lanes'::regclass AND privilege_type = 'SELECT' AND grantee <> 0
    LOOP
        EXECUTE 'GRANT SELECT ON outbox.troubles TO ' || reader::text;
    END LOOP;
END $readers$;

-- How far the comparison of the ledger with the queue has got. It has one row, which the first sweep adds.
CREATE TABLE outbox.sweep (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    swept_at    timestamptz NOT NULL DEFAULT '-infinity',
    new_after   bigint NOT NULL, -- messages with a higher id have never been compared
    old_before  bigint NOT NULL, -- the pass over the whole ledger goes down from here
    queue_after bigint NOT NULL  -- the pass over the queue goes up from here
);
