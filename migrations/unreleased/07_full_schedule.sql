-- A job's schedule, where it has a form that the first release cannot parse. It counts
-- only while the column schedule holds the stand-in that internal/jobs defines.
ALTER TABLE outbox.jobs ADD COLUMN full_schedule text;
