-- Notes when a lane's pause ends. It is a trigger so that it sees an older binary's resume too.
CREATE OR REPLACE FUNCTION outbox.note_resume() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    NEW.resumed_at := clock_timestamp();
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER note_resume BEFORE UPDATE OF paused_at ON outbox.lanes
FOR EACH ROW WHEN (OLD.paused_at IS NOT NULL AND NEW.paused_at IS NULL)
EXECUTE FUNCTION outbox.note_resume();
