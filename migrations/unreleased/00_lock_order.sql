-- Producers write to messages and then to wake, and claims go from wake to lanes. Taking
-- the tables in that order lets each of them finish. In any other order, a busy
-- client would hold the next table while it waited for this migration, at every try.
LOCK TABLE outbox.messages IN EXCLUSIVE MODE;
LOCK TABLE outbox.wake, outbox.lanes;
