-- Logical replication and some imports copy rows, and leave their sequences behind.

-- Each sequence of the named tables whose next value is not above the highest in use.
-- `taken` means that a row has that very value. It runs with the owner's rights, since
-- no client may read a sequence.
CREATE OR REPLACE FUNCTION outbox.lagging_sequences(tables text[])
RETURNS TABLE (sequence_id regclass, table_name text, next_id bigint, highest_id bigint, taken boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    table_id    regclass;
    column_name text;
BEGIN
    FOR sequence_id, table_id, table_name, column_name IN
        SELECT s.seqrelid, t.oid, t.relname, a.attname
        FROM pg_class t
        JOIN pg_attribute a ON a.attrelid = t.oid AND NOT a.attisdropped
        JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid AND d.refobjsubid = a.attnum
        JOIN pg_sequence s ON d.classid = 'pg_class'::regclass AND s.seqrelid = d.objid
        WHERE t.relnamespace = 'outbox'::regnamespace AND t.relname = ANY (tables) AND s.seqincrement > 0
        ORDER BY t.relname, a.attnum
    LOOP
        -- The table is read first. The other way round, a producer could insert in
        -- between, and make a sound sequence seem behind.
        EXECUTE format('SELECT max(%I) FROM %s', column_name, table_id) INTO highest_id;
        EXECUTE format('SELECT last_value + is_called::integer FROM %s', sequence_id) INTO next_id;
        IF next_id <= highest_id THEN
            EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE %I = %s)', table_id, column_name, next_id) INTO taken;
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;
