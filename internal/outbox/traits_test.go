package outbox_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/email"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/webhook"
)

func registerTraits(r *apptest.Rig, destination, typeName string, traits dedupe.Traits) {
	r.T.Helper()
	r.Must(r.Store.Register(r.T.Context(), destination, typeName, dedupe.Policy{Traits: traits, KeyWindow: time.Hour}, time.Hour))
}

// registerAsFirstRelease writes a lane as a daemon does that knows nothing of traits.
func registerAsFirstRelease(r *apptest.Rig, destination, typeName string) {
	r.T.Helper()
	r.Exec(`INSERT INTO outbox.lanes (destination, type, key_window) VALUES ($1, $2, CASE WHEN $2 = 'stripe' THEN interval '1 hour' END)
		ON CONFLICT (destination) DO UPDATE SET type = $2, key_window = excluded.key_window`, destination, typeName)
}

// traitsInSQL asks outbox.has_trait about each trait that Go has.
func traitsInSQL(r *apptest.Rig, destination string) dedupe.Traits {
	r.T.Helper()
	var names []string
	for field := range reflect.TypeFor[dedupe.Traits]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	return apptest.Value[dedupe.Traits](r, `
		SELECT jsonb_object_agg(name, outbox.has_trait(l, name))
		FROM unnest($2::text[]) name LEFT JOIN outbox.lanes l ON l.destination = $1`, destination, names)
}

// behaviour is what the routines do with one destination's messages, where that depends on its traits.
type behaviour struct {
	replaysSent, countsAttemptAtClaim, failsExpiredAfterNoAnswer, keepsAmountWhenErased, looksBeforeExpiring bool
}

func observeBehaviour(r *apptest.Rig, destination string) (b behaviour) {
	r.T.Helper()
	key := func(name string) string { return destination + "/" + name }

	r.Enqueue(key("claimed"), destination, `1`)
	b.countsAttemptAtClaim = apptest.Value[int](r, `
		SELECT attempts FROM outbox.claim(1, jsonb_build_object('bytes', 0, 'endpoints', '{"free": 0}'::jsonb,
			'lanes', jsonb_build_object($1::text, '{"room": 1, "bytes": 0, "rate": 0, "lease": 600}'::jsonb)))`, destination) == 1

	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, state, sent_at)
		SELECT unnest($1::text[]), $2, $3, 'sent', now()`, []string{key("replayed"), key("erased")}, destination, apptest.ChargePayload)
	b.replaysSent = apptest.Value[bool](r, `SELECT outbox.retry($1)`, key("replayed"))
	r.Exec(`SELECT outbox.erase($1)`, key("erased"))
	b.keepsAmountWhenErased = apptest.Value[bool](r, `
		SELECT EXISTS (SELECT FROM outbox.charges JOIN outbox.messages ON id = message_id WHERE dedupe_key = $1)`, key("erased"))

	r.Exec(`INSERT INTO outbox.messages (dedupe_key, destination, payload, created_at, send_before)
		VALUES ($1, $3, '1', now() - interval '1 day', now()), ($2, $3, '1', now(), now())`, key("old"), key("unanswered"), destination)
	r.Exec(`INSERT INTO outbox.journal SELECT lost.* FROM outbox.messages, outbox.lost_lease_entry(id, now(), 1) lost WHERE dedupe_key = $1`,
		key("unanswered"))
	r.Exec(`SELECT outbox.expire()`)
	b.looksBeforeExpiring = r.Row(key("old")).State == dedupe.StatePending
	b.failsExpiredAfterNoAnswer = r.Row(key("unanswered")).State == dedupe.StateFailed
	return b
}

var (
	likeWebhooks = behaviour{replaysSent: true, countsAttemptAtClaim: true, failsExpiredAfterNoAnswer: true}
	likeCharges  = behaviour{keepsAmountWhenErased: true, looksBeforeExpiring: true}
	likeEmails   = behaviour{}
)

func wantLane(r *apptest.Rig, destination string, traits dedupe.Traits, want behaviour) {
	r.T.Helper()
	if got := traitsInSQL(r, destination); got != traits {
		r.T.Errorf("%s has the traits %+v, want %+v", destination, got, traits)
	}
	if got := observeBehaviour(r, destination); got != want {
		r.T.Errorf("%s behaves as %+v, want %+v", destination, got, want)
	}
}

func TestLaneOfAnInventedTypeBehavesByItsTraits(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		name   string
		traits dedupe.Traits
		want   behaviour
	}{
		{"pager", dedupe.Traits{MayRepeat: true}, likeWebhooks},
		{"bank", dedupe.Traits{MovesMoney: true}, likeCharges},
		{"sms", dedupe.Traits{RetriedInDoubt: true, WindowFromDoubt: true}, likeEmails},
		{"cautious", dedupe.Traits{}, behaviour{looksBeforeExpiring: true}},
		// Stored traits come before the fall-back.
		{"webhook", dedupe.Traits{WindowFromDoubt: true}, likeEmails},
	} {
		registerTraits(r, c.name, c.name, c.traits)
		wantLane(r, c.name, c.traits, c.want)
	}
}

func TestLaneThatTheFirstReleaseWroteBehavesByItsType(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		sender senders.Type
		want   behaviour
	}{{webhook.Type, likeWebhooks}, {stripe.Type, likeCharges}, {email.Type, likeEmails}} {
		plain, stale := "plain-"+c.sender.Name, "stale-"+c.sender.Name
		registerTraits(r, stale, "invented", dedupe.Traits{MayRepeat: true, MovesMoney: true})
		for _, destination := range []string{plain, stale} {
			registerAsFirstRelease(r, destination, c.sender.Name)
			wantLane(r, destination, c.sender.Defaults.Traits, c.want)
		}
	}
}

func TestUnservedDestinationHasNoTraitsUnlessItIsAnEndpoint(t *testing.T) {
	r := newRig(t)
	r.Exec(`INSERT INTO outbox.lanes (destination) VALUES ('unserved'), ('ep_1')`)
	for destination, want := range map[string]dedupe.Traits{"unserved": {}, "no-lane": {}, "ep_1": {MayRepeat: true}} {
		if got := traitsInSQL(r, destination); got != want {
			t.Errorf("%s has the traits %+v, want %+v", destination, got, want)
		}
	}
}

func TestAskingForATraitCostsNoFunctionCall(t *testing.T) {
	r := newRig(t)
	plan := apptest.Value[string](r, `EXPLAIN (VERBOSE, FORMAT YAML) SELECT outbox.has_trait(l, 'may_repeat') FROM outbox.lanes l`)
	if strings.Contains(plan, "has_trait") {
		t.Errorf("has_trait is not inlined:\n%s", plan)
	}
}
