package dispatch

import "time"

// How much to claim. See room.go.
const (
	// largeBudget is the memory that a process gives to large payloads.
	largeBudget = 48 << 20
	// maxClaim is the most messages that one claim takes for a configured destination.
	maxClaim = 1000
	// maxEndpointClaim is the same for an endpoint. It is small because one claim
	// serves many endpoints in turn, and the last must wait for all the others.
	maxEndpointClaim = 32
	// endpointShare limits an endpoint to one in this many of the free slots, so
	// that endpoints which hang leave room for those that answer. siblingShare does the
	// same with its tenant's room. The SQL function outbox.endpoint_room has both figures.
	endpointShare = 8
	siblingShare  = 2
	// A claim has room to spare only if it takes fewer than fewClaimed messages, and leaves
	// fewer than one in roomyShare of the endpoints' slots in use.
	fewClaimed, roomyShare = 8, 16
	// mostSinglesListed is how many endpoints with one message each a plan names.
	mostSinglesListed = 64

	// maxAhead is the most messages claimed for a destination beyond its
	// concurrency. They wait in memory, so that a free worker need not wait for a claim.
	maxAhead = 1000
	// refillShare makes claims fewer and larger: a crew with tasks waiting gets no
	// more until one in this many of its places for them is free.
	refillShare = 2
	// A crew claims ahead as many messages as it delivered in one round. A round is
	// shortestRound, or as long as claimsPerRound claims if the database is slow.
	shortestRound  = 120 * time.Millisecond
	claimsPerRound = 3
	// roundsPerMargin keeps a round well inside lease_margin, so that what is
	// claimed ahead can still start in time.
	roundsPerMargin = 8

	// crowdedGap is the time between one endpoint's messages while other endpoints
	// have work too. Without it, a backlog to a fast receiver takes all the processors.
	crowdedGap = time.Millisecond
	// crowdedFor is how long that gap applies after an idle endpoint gets work. It is also
	// how long other tenants' turns stay short after a tenant gets work.
	crowdedFor = time.Second

	// startShare is the part of lease_margin that a task may spend waiting to start:
	// one in this many. The rest is for recording its result.
	startShare = 2
	// leastStartWait gives a task time to start on a busy machine, even if
	// lease_margin is tiny.
	leastStartWait = time.Second
)

// How tenants share the endpoints' slots and memory. See share.go.
const (
	// reserveShare keeps one in this many free for tenants that hold little. A request
	// cannot be taken back, so without it a tenant that comes late would wait for a timeout.
	reserveShare = 10
	// leastSlotsToReserve is the smallest max_in_flight that keeps a slot in reserve.
	leastSlotsToReserve = 4
	// newcomerShare lets any tenant hold one in this many of what is left of the reserve.
	// The SQL function outbox.tenant_room has the same figure.
	newcomerShare = 4
	// growth is how many times its holding a small tenant is expected to want.
	growth = 2
	// memoryWantedFor is how long room is kept for the largest payload, after a tenant found none for its first.
	memoryWantedFor = 5 * time.Second
)

// When to claim. See pace.go. Polls find all work. A producer's ring only brings the next one forward.
const (
	// shortestPoll is the least time between claims. It lets messages gather into batches.
	shortestPoll = 3 * time.Millisecond
	// shortestPollWhenRung takes its place while producers ring. It finds the message of
	// one that did not ring, because another was about to.
	shortestPollWhenRung = 25 * time.Millisecond
	// longestPoll is the sleep of an idle daemon, and keeps it to about five calls of the database a second.
	longestPoll = 220 * time.Millisecond
	// sleepShare makes a sleep one in this many of the time since there last was
	// work, or since an outage began. A short lull thus adds only a short delay.
	sleepShare = 2
	// emptyPollsPerStep is how many polls in a row may see due rows and get none,
	// before the sleep grows by another shortestPoll.
	emptyPollsPerStep = 50
	// slotSlack is added to a sleep until a rate's next slot, so that the poll
	// does not come just before it.
	slotSlack = time.Millisecond
)

// When to hold a destination. See health.go and report.go.
const (
	// failingRun is how many different messages must get a 5xx or no reply, with no
	// success in between, to start a hold. A few that always fail cannot start one.
	failingRun = 10
	// refusingRun is the same for a receiver's 3xx or 4xx, which is more often about
	// the message. It cannot be raised alone: the SQL function outbox.record_report
	// remembers just this many failed messages.
	refusingRun = 100
	// longestProbeWait caps the backoff between probes, so that a mended destination
	// is soon noticed.
	longestProbeWait = time.Minute
	// longestAskedWait caps how long a Retry-After can put off the next probe.
	longestAskedWait = time.Hour
)

// When to try a message again. See retry.go.
const (
	// windowShare is the part of what is left of its key window that a message in
	// doubt may wait: one in this many. That leaves time for further tries.
	windowShare = 2
)

// How to write. See begin.go and record.go.
const (
	// maxBatch is the most attempts, or results, in one statement.
	maxBatch = 1000
	// maxAttemptBytes ends a batch of attempts once its requests add up to this,
	// so that small messages do not wait behind many large ones.
	maxAttemptBytes = 1 << 20
	// maxUnrecorded is how far sending may run ahead of recording.
	maxUnrecorded = 4000
	// linger is how long a delivery waits for others to share its commit.
	linger = 100 * time.Millisecond
)

// Results that cannot be written at once. See kept.go and keeper.go.
const (
	// Nothing is claimed for a destination that has maxKept of them, or maxBehind that
	// have not been tried yet. Once the process has maxKeptInAll, nothing is claimed
	// for any destination that has one stuck.
	maxKept      = 10_000
	maxBehind    = 1000
	maxKeptInAll = 50_000
	// keptLease is how long their leases are renewed for, once keptRenewal of that has passed.
	keptLease   = 10 * time.Second
	keptRenewal = 3 * time.Second
	// A keeper rests keptRestShare times as long as its last try took, up to longestKeptWait.
	keptRestShare   = 10
	longestKeptWait = 5 * time.Second
	// refusedTriesFor is how long one such try may spend on results that are refused again.
	refusedTriesFor = 20 * time.Millisecond
	// briefLock is how long a row may be locked before that is a trouble.
	briefLock = time.Second
	// A write is slow if it takes one in slowShare of lease_margin, within these bounds.
	// Its destination then writes apart for slowFor.
	slowShare         = 4
	shortestSlowWrite = 100 * time.Millisecond
	longestSlowWrite  = time.Second
	slowFor           = time.Minute
	// asideConnections is how many connections such work may use: half the default pool.
	asideConnections = 2
	// cancelShrink divides the size of a batch of cancellations that failed. See removed.go.
	cancelShrink = 30
)

// While the database is away. See trouble.go.
const (
	// The least sleep before a failed claim, or a failed write of results, is tried again.
	shortestClaimRetry  = 50 * time.Millisecond
	shortestRecordRetry = 100 * time.Millisecond
	// longestRetry is the most, and so how late the database's return can be noticed.
	longestRetry = time.Second
	// troubleLogEvery is how often a trouble that lasts is logged again.
	troubleLogEvery = 30 * time.Second
	// Messages that a step keeps failing for are tried again about troubledGap apart, if they
	// are many. None waits longer than longestTroubledWait.
	troubledGap         = 2 * time.Millisecond
	longestTroubledWait = 30 * time.Second
	// troubleLapse is how long past its wait such a message counts as troubled, if it does not fail again.
	troubleLapse = 15 * time.Second
	// drainPatience is how long a drain waits for the database, or for work that keeps failing, before it fails.
	drainPatience = 30 * time.Second
)

// At shutdown. See run.go.
const (
	// claimGrace lets a claim under way finish, so that its messages are given
	// back at once and need not wait for their leases to end.
	claimGrace = time.Second
	// recordGrace is how long the last results may take to write, after the last request.
	recordGrace = 4 * time.Second
)
