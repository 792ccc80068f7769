package outbox

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestServerConvertsEveryCharacterThatProseKeeps(t *testing.T) {
	t.Parallel()
	conn, err := pgx.Connect(t.Context(), pgtest.EncodedDatabase(t, "UTF8"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(t.Context()) }()
	var all strings.Builder
	for r := range rune(0x3000) {
		all.WriteRune(r + 1)
	}
	for encoding := range charmaps {
		if _, err := conn.Exec(t.Context(), `SELECT convert_to($1, $2)`, strings.Map(fitTo(encoding), all.String()), encoding); err != nil {
			t.Error(err)
		}
	}
}

func TestProseKeepsWhatTheEncodingCanHold(t *testing.T) {
	t.Parallel()
	const text = "“Zoë’s” – 5 € Жук 日本"
	for encoding, want := range map[string]string{
		"LATIN1":  "'Zoë's' - 5 ? ??? ??",
		"WIN1252": "“Zoë’s” – 5 € ??? ??",
		"KOI8R":   "'Zo?'s' - 5 ? Жук ??",
		"EUC_KR":  "'Zo?'s' - 5 ? ??? ??",
	} {
		if got := strings.Map(fitTo(encoding), text); got != want {
			t.Errorf("in %s it is %q, want %q", encoding, got, want)
		}
	}
}
