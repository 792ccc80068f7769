package dispatch

import (
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

func TestKeptResultsStopTheClaimsOfTheirOwnDestinationAlone(t *testing.T) {
	k := newKept()
	for name, b := range map[string]backlog{
		"crm":     {results: maxKept, stuck: maxKept},
		"ep_slow": {results: maxBehind},
		"ep_few":  {results: maxKept - 1, stuck: maxKept - 1},
	} {
		k.keepers[name] = &keeper{backlog: b}
	}
	plan, _ := planClaim(workload{
		endpoints: endpoints, freeSlots: 100, full: k.full(),
		crews: []crewLoad{{name: "crm", settings: hooks}, {name: "other", settings: hooks}},
	}, noon)
	if want, barred := plan.BusyEndpoints["ep_slow"]; !barred || want.Room != 0 || len(plan.BusyEndpoints) != 1 {
		t.Errorf("the plan for endpoints is %+v", plan.BusyEndpoints)
	}
	if plan.Destinations["other"].Room == 0 || len(plan.Destinations) != 1 {
		t.Errorf("the plan for destinations is %+v", plan.Destinations)
	}
	if stuck, passing := (backlog{results: 1, stuck: 1}), (backlog{results: 1}); !stuck.full(maxKeptInAll) || passing.full(maxKeptInAll) {
		t.Error("a process that keeps its most should stop just the destinations with a result stuck")
	}
}

func TestDrainGivesUpOnlyWhenLastingTroubleIsAllThatIsLeft(t *testing.T) {
	e := New(Config{Drain: true})
	ts, _ := loggedTroubles()
	e.troubles.log = ts.log
	e.lastRequest.Store(&noon)
	late := noon.Add(drainPatience + time.Second)
	if err := e.givingUp(late); err != nil {
		t.Errorf("with no trouble: %v", err)
	}
	e.troubles.fail(Trouble{Step: stepRecord, Destination: "crm", Err: errLocked}, noon)
	e.kept.add([]*task{{}})
	e.unrecorded.Store(2)
	if err := e.givingUp(late); err != nil {
		t.Errorf("with a request in flight: %v", err)
	}
	e.unrecorded.Store(1)
	if early, last := e.givingUp(noon.Add(time.Second)), e.givingUp(late); early != nil || last == nil {
		t.Errorf("after a second: %v; after its patience: %v", early, last)
	}
}

func TestRowThatTookOverAnIDIsNeitherReadNorBegunUnderTheOldLease(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.must(r.store.Register(t.Context(), "crm", "test", charges.Policy(), time.Hour))
	plan, _ := planClaim(workload{endpoints: endpoints, crews: []crewLoad{{name: "crm", settings: charges}}}, noon)
	r.fill("crm", 1, 10)
	old := r.claim(plan)
	r.exec(`TRUNCATE outbox.messages RESTART IDENTITY`)
	r.exec(`SELECT outbox.enqueue('new', 'crm', '1'::json)`)
	if taken := r.claim(plan); taken[0].ID != old[0].ID {
		t.Fatalf("the ids are %d and %d", old[0].ID, taken[0].ID)
	}
	r.must(r.store.Load(t.Context(), old))
	begun, err := r.store.BeginAttempts(t.Context(), []outbox.Attempt{{Message: old[0], Request: []byte("old")}})
	if r.must(err); old[0].Key != "" || len(begun) != 0 {
		t.Errorf("it read the key %q, and began %v", old[0].Key, begun)
	}
}

func TestForeignKeyToAMessageIsNoLockInTheWay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fill("crm", 2, 10)
	plan, _ := planClaim(workload{endpoints: endpoints, crews: []crewLoad{{name: "crm", settings: hooks}}}, noon)
	claimed := r.claim(plan)
	r.must(r.store.Load(t.Context(), claimed))
	r.exec(`CREATE TABLE outbox.invoices (key text REFERENCES outbox.messages (dedupe_key))`)
	r.hold(`INSERT INTO outbox.invoices VALUES ('k1'); SELECT FROM outbox.messages WHERE dedupe_key = 'k2' FOR SHARE`)

	results := outbox.Results{Deliveries: []outbox.Delivery{{Message: claimed[0], Started: noon}, {Message: claimed[1], Started: noon}}}
	locked, err := r.store.LockedAmong(t.Context(), results)
	if r.must(err); len(locked) != 1 || !locked[claimed[1].ID] {
		t.Errorf("the locked are %v", locked)
	}
	// Giving a message back writes only its queue row.
	results.Deliveries, results.Changes = results.Deliveries[:1], []outbox.Change{claimed[1].Release()}
	if lost, err := r.store.Record(t.Context(), results); err != nil || len(lost) != 0 {
		t.Errorf("lost %v, with the error %v", lost, err)
	}
}

func TestResultIsNotTakenAsWrittenWhenATriggerSkipsItsUpdate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fill("crm", 1, 10)
	plan, _ := planClaim(workload{endpoints: endpoints, crews: []crewLoad{{name: "crm", settings: hooks}}}, noon)
	m := r.claim(plan)[0]
	r.exec(`CREATE FUNCTION outbox.veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'`)
	r.exec(`CREATE TRIGGER veto BEFORE UPDATE ON outbox.messages FOR EACH ROW EXECUTE FUNCTION outbox.veto()`)
	for _, results := range []outbox.Results{
		{Deliveries: []outbox.Delivery{{Message: m, Started: noon}}},
		{Changes: []outbox.Change{m.Change(dedupe.Next{Row: dedupe.Row{State: dedupe.StateFailed}}, 0)}},
	} {
		if _, err := r.store.Record(t.Context(), results); err == nil || !strings.Contains(err.Error(), "must return NEW") {
			t.Errorf("%+v: got %v", results, err)
		}
	}
}
