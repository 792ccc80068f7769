package jobs

// Fenced lets a test end an outage between a write and the read that follows it.
var Fenced = Ledger.fenced
