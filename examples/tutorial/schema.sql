CREATE TABLE orders (id text PRIMARY KEY, amount bigint NOT NULL);
CREATE TABLE received_events (webhook_id text NOT NULL, payload json NOT NULL);
