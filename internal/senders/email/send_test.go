package email

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestRetryAfterAnyFaultLeavesOneEmail(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		kind    fakeresend.Kind
		outcome dedupe.Outcome
		code    string
		effects int
	}{
		{fakeresend.None, dedupe.Sent, "", 1},
		{fakeresend.Drop, dedupe.Doubt, "connection_lost", 0},
		{fakeresend.Fail500, dedupe.Doubt, "server_error", 0},
		{fakeresend.HTML502, dedupe.Doubt, "server_error", 0},
		{fakeresend.Redirect, dedupe.Held, "redirected", 0},
		{fakeresend.AcceptThenDrop, dedupe.Doubt, "connection_lost", 1},
		{fakeresend.AcceptThen500, dedupe.Doubt, "server_error", 1},
		{fakeresend.AcceptThenHTML502, dedupe.Doubt, "server_error", 1},
		{fakeresend.AcceptWithoutID, dedupe.Doubt, "unreadable_reply", 1},
	} {
		t.Run(fmt.Sprint(tc.kind), func(t *testing.T) {
			const key, wire = "week 43/é", "week%2043/%C3%A9"
			r := newRig(t, fakeresend.Options{})
			// net/http is only tempted to resend on a reused connection.
			r.send("warm-up", hello)
			r.failNth(fakeresend.OpSend, 1, fakeresend.Fault{Kind: tc.kind})
			r.wantResult(r.send(key, hello), tc.outcome, tc.code)
			r.wantEffects(wire, tc.effects)

			retry := r.send(key, hello)
			r.wantResult(retry, dedupe.Sent, "")
			r.wantEffects(wire, 1)
			if want := r.fake.Emails()[1].ID; retry.ProviderID != want {
				t.Errorf("provider id %q, want %q", retry.ProviderID, want)
			}
			r.wantCalls(fakeresend.OpSend, 3)
			r.wantCalls(fakeresend.OpList, 0)
		})
	}
}

func TestEveryRefusalIsClassified(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	for _, tc := range []struct {
		status        int
		name, message string
		outcome       dedupe.Outcome
		code          string
	}{
		{307, "", "", dedupe.Held, "redirected"},
		{400, "invalid_idempotency_key", "", dedupe.Rejected, "invalid_idempotency_key"},
		{400, "validation_error", "Invalid `to` field", dedupe.Rejected, "invalid_email"},
		{400, "validation_error", "API key is invalid", dedupe.Held, "invalid_api_key"},
		{400, "", "<html>", dedupe.Doubt, "unexpected_reply"},
		{401, "missing_api_key", "", dedupe.Held, "invalid_api_key"},
		{401, "restricted_api_key", "", dedupe.Held, "api_key_restricted"},
		{403, "restricted_api_key", "", dedupe.Held, "api_key_restricted"},
		{403, "invalid_permission", "", dedupe.Held, "api_key_restricted"},
		{403, "suspended_api_key", "", dedupe.Held, "api_key_suspended"},
		{403, "validation_error", "This API key cannot send from there", dedupe.Blocked, "sender_not_allowed"},
		{403, "invalid_from_address", "", dedupe.Blocked, "sender_not_allowed"},
		{403, "email_above_quota", "", dedupe.Held, "access_denied"},
		{403, "", "error code: 1010", dedupe.Held, "access_denied"},
		{404, "not_found", "", dedupe.Held, "wrong_base_url"},
		{404, "not_found", "Template not found", dedupe.Blocked, "template_not_found"},
		{405, "method_not_allowed", "", dedupe.Held, "wrong_base_url"},
		{408, "", "", dedupe.Doubt, "unexpected_reply"},
		{409, "resource_locked", "", dedupe.Retry, "resource_locked"},
		{409, "something_new", "", dedupe.Doubt, "unexpected_reply"},
		{413, "", "<html>", dedupe.Rejected, "email_too_large"},
		{422, "missing_required_field", "", dedupe.Rejected, "invalid_email"},
		{422, "invalid_from_address", "", dedupe.Rejected, "invalid_email"},
		{429, "", "<html>", dedupe.Throttled, "rate_limited"},
		{451, "security_error", "", dedupe.Rejected, "security_error"},
		{503, "service_unavailable", "", dedupe.Doubt, "server_error"},
		{200, "", "<html>", dedupe.Doubt, "unreadable_reply"},
		{204, "", "", dedupe.Doubt, "unreadable_reply"},
	} {
		r.fake.SetFaults(func(fakeresend.Call) fakeresend.Fault {
			return fakeresend.Fault{Kind: fakeresend.Refuse, Status: tc.status, Name: tc.name, Message: tc.message}
		})
		got := r.send("k", hello)
		if got.Outcome != tc.outcome || got.Code != tc.code || got.Status != tc.status || got.Detail == "" {
			t.Errorf("%+v: got %+v", tc, got)
		}
	}
}

func TestBadAPIKeyHoldsUntilMended(t *testing.T) {
	t.Parallel()
	for _, status := range []int{400, 401, 403} {
		r := newRig(t, fakeresend.Options{APIKey: "re_other", BadKeyStatus: status})
		r.wantResult(r.send("k", hello), dedupe.Held, "invalid_api_key")
		r.wantEffects("k", 0)
		r.fake.SetKey(testKey, fakeresend.SendOnly)
		r.wantResult(r.send("k", hello), dedupe.Sent, "")
	}
}

func TestUnverifiedSenderBlocksOnlyItsMessage(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{Domains: []string{"acme.test"}})
	from := func(address string) string { return `{"from":"` + address + `",` + hello[1:] }
	r.wantResult(r.send("a", from("x@new.test")), dedupe.Blocked, "domain_not_verified")
	r.wantResult(r.send("b", from("x@resend.dev")), dedupe.Blocked, "sandbox_recipient")
	r.wantResult(r.send("c", hello), dedupe.Sent, "")
	r.fake.VerifyDomain("new.test")
	r.wantResult(r.send("a", from("x@new.test")), dedupe.Sent, "")
	r.wantEffects("a", 1)
}

func TestQuotaHoldsAndRateLimitThrottles(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{RateLimit: 2, DailyQuota: 2, MonthlyQuota: 3})
	if first, last := r.send("a", hello), r.send("b", hello); first.Cooldown != 0 || last.Cooldown != time.Second {
		t.Errorf("cooldowns %v and %v, want one only when nothing is left", first.Cooldown, last.Cooldown)
	}
	throttled := r.send("c", hello)
	r.wantResult(throttled, dedupe.Throttled, senders.CodeRateLimited)
	if throttled.RetryAfter != time.Second {
		t.Errorf("RetryAfter is %v", throttled.RetryAfter)
	}
	r.advance(time.Second)
	r.wantResult(r.send("c", hello), dedupe.Held, "daily_quota_exceeded")
	r.advance(24 * time.Hour)
	r.wantResult(r.send("c", hello), dedupe.Sent, "")
	r.wantResult(r.send("d", hello), dedupe.Held, "monthly_quota_exceeded")
	r.wantEffects("d", 0)
}

func TestCooldownIsBounded(t *testing.T) {
	t.Parallel()
	for reset, want := range map[string]time.Duration{"1e18": time.Minute, "-1": 0, "NaN": 0, "0.5": time.Second / 2} {
		if got := cooldown(http.Header{"Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {reset}}); got != want {
			t.Errorf("reset %s: got %v, want %v", reset, got, want)
		}
	}
}

func TestKeyInUseOrReusedIsDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	r.failNth(fakeresend.OpSend, 1, fakeresend.Fault{Kind: fakeresend.StuckLock})
	r.send("k", hello)
	r.wantResult(r.send("k", hello), dedupe.Doubt, "key_in_use")
	r.fake.ReleaseLocks()
	r.wantResult(r.send("k", hello), dedupe.Sent, "")

	reused := r.send("k", strings.Replace(hello, "Hello", "Bye", 1))
	r.wantResult(reused, dedupe.Doubt, "key_reused")
	if reused.Caution != dedupe.KeyReused {
		t.Errorf("caution is %q", reused.Caution)
	}
	r.wantEffects("k", 1)
}

func TestResendForgetsAKeyAfterADay(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	r.send("k", hello)
	r.advance(24*time.Hour - time.Second)
	r.send("k", hello)
	r.wantEffects("k", 1)
	r.advance(time.Second)
	r.send("k", hello)
	r.wantEffects("k", 2)
}

func TestRequestThatOutlivesItsClientIsNotRepeated(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	ctx, giveUp := context.WithCancel(t.Context())
	release := make(chan struct{})
	r.fake.SetFaults(func(fakeresend.Call) fakeresend.Fault {
		giveUp()
		return fakeresend.Fault{Until: release}
	})
	first := r.Send(ctx, senders.Request{Key: "k", Body: r.freeze("k", hello)})
	close(release)
	r.wantResult(first, dedupe.Doubt, "connection_lost")
	retry := r.send("k", hello)
	for retry.Code == "key_in_use" {
		retry = r.send("k", hello)
	}
	r.wantResult(retry, dedupe.Sent, "")
	r.wantEffects("k", 1)
}

func TestFrozenBytesGoOutUntouched(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	frozen := []byte(`{ "from": "Old <old@acme.test>", "to": ["ana@acme.test"], "subject": "a&b", "html": "<p>" }`)
	r.wantResult(r.Send(t.Context(), senders.Request{Key: "k", Body: frozen}), dedupe.Sent, "")
	if r.fake.Requests("k")[0].BodyHash != sha256.Sum256(frozen) {
		t.Error("the body was changed on the way")
	}
}

func TestNothingIsSentLateOrWithoutAKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	late := senders.Request{Key: "k", Body: r.freeze("k", hello), NotAfter: time.Now().Add(-time.Second)}
	r.wantResult(r.Send(t.Context(), late), dedupe.Retry, senders.CodeDeadline)
	r.wantResult(r.send("", hello), dedupe.Rejected, "invalid_idempotency_key")
	r.wantCalls(fakeresend.OpSend, 0)
}

func TestEchoedAPIKeyIsScrubbed(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	r.failNth(fakeresend.OpSend, 1, fakeresend.Fault{
		Kind: fakeresend.Refuse, Status: 401, Name: "validation_error", Message: strings.Repeat(testKey+"\x1b\n", 40),
	})
	if detail := r.send("k", hello).Detail; strings.Contains(detail, "re_") || strings.ContainsAny(detail, "\x1b\n") {
		t.Errorf("detail is %q", detail)
	}
}

func TestBaseURLKeepsItsPath(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakeresend.Options{})
	proxy := httptest.NewServer(http.StripPrefix("/resend", r.fake))
	defer proxy.Close()
	r.Sender = newSender(t, proxy.URL+"/resend")
	r.wantResult(r.send("k", hello), dedupe.Sent, "")
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	key := secret.New(testKey)
	for name, cfg := range map[string]Config{
		"api_key":  {},
		"base_url": {APIKey: key, BaseURL: "resend.test"},
		"from":     {APIKey: key, From: "Reports"},
	} {
		if _, err := New(cfg); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
