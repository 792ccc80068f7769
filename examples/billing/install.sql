-- Installs the application: psql "$DATABASE_URL" -f install.sql
\set ON_ERROR_STOP on
BEGIN;
\ir schema.sql
\ir bill.sql
\ir books.sql
\ir actions.sql

-- A feed has nothing from before it began, so it begins before the first bill.
SELECT outbox.subscribe('books', '{billing}');
COMMIT;
