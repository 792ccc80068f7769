package email

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

func TestOurTagsNeverPassResendsLimit(t *testing.T) {
	for _, c := range []struct {
		environment string
		own, want   int
	}{{"", 73, 75}, {"", 74, 75}, {"production", 72, 75}, {"production", 73, 75}, {"production", 74, 0}} {
		s := &Sender{webhookSecret: secret.New("whsec_set")}
		s.Stamp(c.environment)
		var own []tag
		for i := range c.own {
			own = append(own, tag{fmt.Sprint("t", i), "v"})
		}
		if all, err := s.withOwnTags(own, "key"); len(all) != c.want || (err != nil) != (c.want == 0) {
			t.Errorf("%+v: %d tags, %v", c, len(all), err)
		}
	}
}

func TestAnyKeyComesBackFromItsTags(t *testing.T) {
	for _, key := range []string{"k", "a/b c#ü", strings.Repeat("x", 192), strings.Repeat("😀", 255)} {
		all, err := (&Sender{webhookSecret: secret.New("whsec_set")}).withOwnTags(nil, key)
		byName := map[string]string{}
		for _, one := range all {
			if byName[one.Name] = one.Value; !isWord(one.Value) || len(one.Value) > maxTagChars {
				t.Errorf("Resend would refuse the tag %+v", one)
			}
		}
		if got := keyIn(byName); got != key || err != nil {
			t.Errorf("%q came back as %q, %v", key, got, err)
		}
	}
}

func TestLookTakesNoOtherEnvironmentsEmailForOurs(t *testing.T) {
	const apiKey = "re_shared"
	server := httptest.NewServer(fakeresend.New(fakeresend.Options{APIKey: apiKey}))
	defer server.Close()
	var frozen []byte
	for _, c := range []struct {
		environment string
		want        dedupe.Verdict
	}{{"staging", dedupe.Match}, {"production", dedupe.NoMatch}} {
		s, err := New(Config{APIKey: secret.New(apiKey), BaseURL: server.URL, From: "reports@acme.test"})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		if s.Stamp(c.environment); frozen == nil {
			prepared, _ := s.Prepare("key", []byte(`{"to": "ana@acme.test", "subject": "Hello", "text": "Hello"}`))
			frozen = prepared.Frozen
			s.Send(t.Context(), senders.Request{Key: "key", Body: frozen})
		}
		if got := s.Look(t.Context(), senders.LookRequest{Key: "key", Frozen: frozen, Since: time.Now()}); got.Verdict != c.want {
			t.Errorf("%s: %+v", c.environment, got)
		}
	}
}
