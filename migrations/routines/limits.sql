-- Numbers that several routines need. PostgreSQL replaces each call by its value
-- when it plans a statement. A number that only one routine needs is a constant there.

-- The largest payload that a message may have. Go has it as MaxPayloadBytes.
CREATE OR REPLACE FUNCTION outbox.max_payload_bytes() RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN 10 * 1024 * 1024;

-- A payload over this size counts against a process's memory budget. Smaller ones
-- are limited only by how many are claimed. Go has it as LargePayload.
CREATE OR REPLACE FUNCTION outbox.large_payload_bytes() RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN 32 * 1024;

-- How many characters are kept of a job's output, error or reason for reopening.
CREATE OR REPLACE FUNCTION outbox.max_job_text() RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN 4096;
