-- Which environment the outbox belongs to. It has one row, or none until a process that
-- names an environment runs. environment.sql enforces it, and copies.sql marks a copy.
CREATE TABLE outbox.environment (
    only_row       boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    name           text NOT NULL,
    stamped_at     timestamptz NOT NULL DEFAULT now(),
    copied_from    text, -- the environment that it was last marked as a copy of
    copied_through bigint NOT NULL DEFAULT 0, -- messages up to this id came with the copy
    marking        boolean NOT NULL DEFAULT false -- mark-copy has begun, and not finished
);

-- Of a process's row for the scope '': its environment, and the database that it wrote the row in.
ALTER TABLE outbox.registrations ADD COLUMN environment text, ADD COLUMN written_in text;
