-- Until when some daemon listens for new messages, in seconds since 1970. See ring.sql.
-- It is a sequence because a producer reads one far more cheaply than a row, and outside its snapshot.
CREATE SEQUENCE outbox.listening_until MINVALUE 0;
