-- PostgreSQL refuses to update or delete from a published table that has no replica
-- identity. These three have no primary key, and adding one would rewrite them.
ALTER TABLE outbox.wake REPLICA IDENTITY FULL;
ALTER TABLE outbox.journal REPLICA IDENTITY FULL;
ALTER TABLE outbox.job_duplicates REPLICA IDENTITY FULL;
