-- When a pause last ended, and when a person last asked the dashboard for a probe. With
-- them, a page that is out of date is known even if the lane looks the same again.
ALTER TABLE outbox.lanes ADD COLUMN resumed_at timestamptz, ADD COLUMN probe_asked_at timestamptz;
