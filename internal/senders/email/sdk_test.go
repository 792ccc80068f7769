package email

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/resend/resend-go/v2"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

// We encode the request ourselves, and the fake is ours too. These tests compare
// it with the only description of Resend's API here that Resend wrote.

// sdkEmail sets every field that both we and the SDK have.
func sdkEmail() resend.SendEmailRequest {
	return resend.SendEmailRequest{
		From: "Acme <hi@acme.test>", To: []string{"ana@acme.test", "bo@acme.test"},
		Cc: []string{"cy@acme.test"}, Bcc: []string{"di@acme.test"}, ReplyTo: "help@acme.test",
		Subject: "Your week", Text: "Zoë & co", Html: "<p>Zoë</p>",
		Headers: map[string]string{"X-Ref": "7"}, Tags: []resend.Tag{{Name: "user", Value: "42"}},
		Attachments: []*resend.Attachment{
			{Filename: "a.txt", ContentType: "text/plain", Content: []byte("hi")},
			{Path: "https://acme.test/logo.png", ContentId: "logo"},
		},
	}
}

// sdkJSON is the SDK's encoding, but with a file in base64. The SDK writes a list
// of numbers, which is three times as long.
func sdkJSON(t *testing.T, email resend.SendEmailRequest) string {
	t.Helper()
	encoded, err := json.Marshal(email)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Replace(string(encoded), `"content":[104,105]`, `"content":"aGk="`, 1)
}

func decodeStrictly[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func TestFrozenEmailEqualsTheSDKsOwnRequest(t *testing.T) {
	t.Parallel()
	email := sdkEmail()
	payload, err := json.Marshal(email)
	if err != nil {
		t.Fatal(err)
	}
	frozen := newRig(t, fakeresend.Options{}).freeze("k", string(payload))

	email.Tags = append(email.Tags, resend.Tag{Name: keyTag, Value: dedupe.Hash("k")})
	want := decodeStrictly[map[string]any](t, []byte(sdkJSON(t, email)))
	// Resend takes one address or a list here. The SDK has room for only one.
	want["reply_to"] = []any{email.ReplyTo}
	if got := decodeStrictly[map[string]any](t, frozen); !reflect.DeepEqual(got, want) {
		t.Errorf("we send   %v\nSDK sends %v", got, want)
	}
}

func TestFrozenEmailDecodesIntoTheSDKsRequest(t *testing.T) {
	t.Parallel()
	email := sdkEmail()
	// The SDK's type cannot decode a list in reply_to, or the two-word names in an attachment.
	email.ReplyTo, email.Attachments[0].ContentType, email.Attachments[1].ContentId = "", "", ""
	frozen := newRig(t, fakeresend.Options{}).freeze("k", sdkJSON(t, email))

	email.Tags = append(email.Tags, resend.Tag{Name: keyTag, Value: dedupe.Hash("k")})
	if got := decodeStrictly[resend.SendEmailRequest](t, frozen); !reflect.DeepEqual(got, email) {
		t.Errorf("got  %+v\nwant %+v", got, email)
	}
}

// unsetFields names the fields that are zero in every one of the structs.
func unsetFields[T any](structs ...T) (names []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if !slices.ContainsFunc(structs, func(s T) bool { return !reflect.ValueOf(s).FieldByIndex(field.Index).IsZero() }) {
			names = append(names, field.Name)
		}
	}
	return names
}

// When either side gains a field, this fails until sdkEmail sets it.
func TestEveryFieldIsComparedWithTheSDK(t *testing.T) {
	t.Parallel()
	email := sdkEmail()
	ours := decodeStrictly[request](t, newRig(t, fakeresend.Options{}).freeze("k", sdkJSON(t, email)))
	got := slices.Concat(
		unsetFields(ours), unsetFields(ours.Attachments...),
		unsetFields(email), unsetFields(*email.Attachments[0], *email.Attachments[1]))
	want := []string{
		"Template",        // This version of the SDK has no templates.
		"ScheduledAt",     // We refuse it, in favour of send_after.
		"InlineContentId", // The SDK's older name for ContentId.
	}
	if !slices.Equal(got, want) {
		t.Errorf("the fields left out are %q, want %q", got, want)
	}
}
