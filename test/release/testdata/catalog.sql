-- The schema's shape as names and values. $1 to $3 are the granted roles.
WITH relations AS (
    SELECT oid, relname, relkind FROM pg_class WHERE relnamespace = 'outbox'::regnamespace AND relkind IN ('r', 'p', 'v', 'c')
), columns AS (
    SELECT relname, relkind, a.* FROM relations r JOIN pg_attribute a ON attrelid = r.oid WHERE attnum > 0 AND NOT attisdropped
), functions AS (
    SELECT oid, proname FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace
), roles (kind, name) AS (
    VALUES ('dispatcher', $1::name), ('producer', $2::name), ('receiver', $3::name)
)
SELECT format('column %s.%s', relname, attname),
       concat_ws(', ', 'number ' || attnum, format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation,
                 CASE WHEN attnotnull THEN 'not null' END,
                 (SELECT 'default ' || pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)))
FROM columns
UNION ALL
SELECT 'domain ' || typname, format_type(typbasetype, typtypmod) FROM pg_type WHERE typnamespace = 'outbox'::regnamespace AND typtype = 'd'
UNION ALL
-- ON CONFLICT depends on these.
SELECT 'key ' || conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'outbox'::regnamespace AND contype IN ('p', 'u')
UNION ALL
-- One value holds all of a name's signatures, so that a new overload is a change.
SELECT 'function ' || proname, string_agg(signature, '; ' ORDER BY signature)
FROM functions, format('(%s) returns %s', pg_get_function_arguments(oid), pg_get_function_result(oid)) signature
GROUP BY proname
UNION ALL
SELECT format('the %s may %s %s.%s', kind, privilege, relname, attname), 'exists'
FROM roles, columns, unnest('{SELECT,INSERT,UPDATE}'::text[]) privilege
WHERE relkind <> 'c' AND has_column_privilege(name, attrelid, attnum, privilege)
UNION ALL
SELECT format('the %s may DELETE from %s', kind, relname), 'exists'
FROM roles, relations WHERE relkind <> 'c' AND has_table_privilege(name, oid, 'DELETE')
UNION ALL
SELECT format('the %s may call %s (%s)', kind, proname, pg_get_function_identity_arguments(oid)), 'exists'
FROM roles, functions WHERE has_function_privilege(name, oid, 'EXECUTE')
