package stripe_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
	"github.com/outbox-dispatcher/dispatcher/internal/senders/stripe"
)

// unused is the address of a sender that only prepares.
const unused = "http://stripe.invalid"

func with(members ...string) string { return charge(fakestripe.MethodVisa, members...) }

func accepted(members string) string {
	return with(`"mandate_data": {"customer_acceptance": {` + members + `}}`)
}

func swap(old, replacement string) string { return strings.Replace(visa, old, replacement, 1) }

func metadata(pairs int) string {
	members := make([]string, pairs)
	for i := range members {
		members[i] = fmt.Sprintf(`"%040d": %q`, i, strings.Repeat("é", 500))
	}
	return `"metadata": {` + strings.Join(members, ",") + "}"
}

func TestEveryFieldReachesStripe(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, everyField)
	wantResult(t, r.send(), dedupe.Sent, "")
	request := r.Requests(wireKey)[0]
	got, err := url.ParseQuery(request.Body)
	want := url.Values{
		"amount": {"1999"}, "currency": {"usd"}, "customer": {"cus_1"}, "payment_method": {"pm_card_visa"},
		"confirm": {"true"}, "off_session": {"true"}, "description": {"Plan A&B=1"},
		"metadata[billing_key]": {wireKey}, "metadata[order]": {"7"}, "receipt_email": {"ana@example.com"},
		"statement_descriptor_suffix": {"OCTOBER"}, "mandate": {"mandate_1"}, "application_fee_amount": {"100"},
		"on_behalf_of": {"acct_2"}, "transfer_data[destination]": {"acct_3"}, "transfer_data[amount]": {"900"},
	}
	if err != nil || !reflect.DeepEqual(got, want) || request.Account != "acct_1" {
		t.Errorf("Stripe got %+v, %v", request, err)
	}
}

func TestMetadataAtItsLimitsIsAccepted(t *testing.T) {
	t.Parallel()
	r := newRig(t, fakestripe.Options{}, with(metadata(49)))
	wantResult(t, r.send(), dedupe.Sent, "")
	if n := len(r.Intents(wireKey)[0].Metadata); n != 49 {
		t.Errorf("Stripe kept %d pairs", n)
	}
}

var spellings = [][2]string{
	{swap("usd", " USD "), visa},
	{swap("1999", `" 1999"`), visa},
	{swap("cus_1", "cus_1 "), visa},
	{with(`"payment_method_types": []`), visa},
	{with(`"receipt_email": "ana@bücher.test"`), with(`"receipt_email": "ana@xn--bcher-kva.test"`)},
	{accepted(`"type": "offline", "offline": {}`), accepted(`"type": "offline"`)},
	{" " + visa + "\r\n", visa},
	{with(`"description": null`, `"metadata": null`, `"transfer_data": null`, `"stripe_account": null`, `"other": null`), visa},
	{with(`"description": ""`, `"receipt_email": " "`, `"mandate": ""`, `"metadata": {"a": null, "b": ""}`), visa},
	{with(`"metadata": {"billing_key": "` + key + `"}`), visa},
	{with(`"metadata": {"billing_key": "` + wireKey + `"}`), visa},
	{with(`"metadata": {"n": 12345678901234567890.50, "b": true}`), with(`"metadata": {"b": "true", "n": "12345678901234567890.50"}`)},
}

func TestHarmlessSpellingsMakeTheSameRequest(t *testing.T) {
	t.Parallel()
	sender := newSender(t, unused)
	for _, pair := range spellings {
		if got, want := freeze(t, sender, pair[0]), freeze(t, sender, pair[1]); !bytes.Equal(got, want) {
			t.Errorf("%s\n got %s\nwant %s", pair[0], got, want)
		}
	}
}

func TestBadPayloadIsRefusedWithItsFieldNamed(t *testing.T) {
	t.Parallel()
	sender := newSender(t, unused)
	for payload, want := range map[string]string{
		"":                                   "payload: is not valid JSON",
		"null":                               "payload: must be a JSON object",
		visa + "{}":                          "payload: is not valid JSON",
		visa[:len(visa)-1]:                   "payload: is not valid JSON",
		swap("usd", "\xff"):                  "payload: is not valid UTF-8",
		strings.Repeat("[", 1e6):             "payload: is not valid JSON",
		visa + strings.Repeat(" ", 1<<20):    "payload: a charge may be at most",
		swap("1999", "null"):                 "amount: is required",
		swap("1999", "150.00"):               "amount: has a decimal point",
		swap("1999", `"19.99"`):              "amount: has a decimal point",
		swap("1999", "1e3"):                  "amount: must be a whole number",
		swap("1999", "true"):                 "amount: must be a whole number",
		swap("1999", "0"):                    "amount: must be at least 1",
		swap("1999", "99999999999999999999"): "amount: is out of range",
		swap(`"usd"`, "null"):                "currency: is required",
		swap("usd", "dollars"):               "currency: must be",
		swap("cus_1", ""):                    "customer: is required",
		swap("cus_1", "../charges"):          "customer: must be",
		charge(""):                           "payment_method: is required",

		with(`"customer_account": "acct_1"`):      "customer_account: is not supported",
		with(`"stripe_context": "acct_1"`):        "stripe_context: is not supported",
		with(`"payment_method_types": "card"`):    "payment_method_types: must be a list",
		with(`"payment_method_types": [true]`):    "payment_method_types[0]: must be a type",
		with(`"metadata": "{}"`):                  "metadata: is a string of JSON that was encoded twice",
		with(`"mandate_data": {}`):                "mandate_data.customer_acceptance: is required",
		accepted(`"type": "phone"`):               "mandate_data.customer_acceptance.type: must be",
		accepted(`"type": "online"`):              "mandate_data.customer_acceptance.online: must be given",
		accepted(`"accepted_at": 1790000000000`):  "mandate_data.customer_acceptance.accepted_at: must be a Unix time",
		accepted(`"online": {"user_agent": "a"}`): "mandate_data.customer_acceptance.online: needs both",
		accepted(`"online": {"ip_address": "a"}`): "mandate_data.customer_acceptance.online.ip_address: must be",

		with(`"amount": 5`):                                            "amount: is given twice",
		with(`"confirm": false`):                                       "confirm: unknown field",
		with(`"a\u001bb": 1`):                                          `"a\x1bb": unknown field`,
		with(`"receipt_email": "ana"`):                                 "receipt_email: must be",
		with(`"stripe_account": ""`):                                   "stripe_account: must be",
		with(`"stripe_account": "acct_1\r\nX: y"`):                     "stripe_account: must be",
		with(`"on_behalf_of": "cus_1"`):                                "on_behalf_of: must be",
		with(`"application_fee_amount": -1`):                           "application_fee_amount: must be at least 0",
		with(`"transfer_data": {"amount": 5}`):                         "transfer_data.destination: is required",
		with(`"transfer_data": {"amount": 5.0}`):                       "transfer_data.amount: has a decimal point",
		with(`"transfer_data": {"to": "acct_1"}`):                      "transfer_data.to: unknown field",
		with(`"metadata": []`):                                         "metadata: must be a JSON object",
		with(`"metadata": {"billing_key": "x"}`):                       "metadata.billing_key: is set from",
		with(`"metadata": {"billing_key": ""}`):                        "metadata.billing_key: is set from",
		with(`"metadata": {"billing_key]": "x"}`):                      `metadata."billing_key]": a key must`,
		with(`"metadata": {"a": 1, "a": 2}`):                           "metadata.a: is given twice",
		with(metadata(50)):                                             "metadata: may have at most 49",
		with(`"metadata": {"a": {"a": 1}}`):                            "metadata.a: must be a string",
		with(fmt.Sprintf(`"metadata": {"a": "%0501d"}`, 0)):            "metadata.a: may have at most 500",
		with(fmt.Sprintf(`"metadata": {"%041d": 1}`, 0)):               fmt.Sprintf("metadata.%041d: a key must", 0),
		with(fmt.Sprintf(`"description": "%01001d"`, 0)):               "description: may have at most 1000",
		with(fmt.Sprintf(`"statement_descriptor_suffix": "%023d"`, 0)): "statement_descriptor_suffix: may have at most 22",
	} {
		if _, err := sender.Prepare(key, []byte(payload)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.200q: got %v, want %q", payload, err, want)
		}
	}
}

func FuzzPayloadIsRefusedOrKeepsItsBillingKey(f *testing.F) {
	f.Add(key, everyField)
	f.Add("a&b=c+d;e", with(`"metadata": {"a&amount=1;": "&confirm=false", "%5D": "x"}`))
	for _, pair := range spellings {
		f.Add(key, pair[0])
	}
	sender := newSender(f, unused)
	f.Fuzz(func(t *testing.T, key, payload string) {
		prepared, err := sender.Prepare(key, []byte(payload))
		if err != nil {
			if len(err.Error()) > 1000 || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the error is not one short line: %q", err)
			}
			return
		}
		if !json.Valid([]byte(payload)) {
			t.Fatal("invalid JSON was accepted")
		}
		if got, err := stripe.ChargeOf(prepared.Frozen); err != nil || got != *prepared.Charge || got.Amount < 1 {
			t.Fatalf("prepared %+v, read back %+v, %v", prepared.Charge, got, err)
		}
		var stored struct{ Body string }
		if err := json.Unmarshal(prepared.Frozen, &stored); err != nil {
			t.Fatal(err)
		}
		form, err := url.ParseQuery(stored.Body)
		if err != nil || form.Get("metadata[billing_key]") != dedupe.WireKey(key) || form.Get("confirm") != "true" {
			t.Fatalf("body %q, %v", stored.Body, err)
		}
		for name, values := range form {
			if len(values) != 1 {
				t.Fatalf("%s is sent %d times", name, len(values))
			}
		}
	})
}
