package main

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

const oddPayload = `{"z": 1.50,  "a":"<\u00e9>é", "z":2}`

func TestEnqueueByFlagsKeepsThePayloadsBytes(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.Stdin = oddPayload
	s.ok("enqueue", "a", "--destination", "crm", "--payload", oddPayload, "--priority", "1", "--send-after", "2030-01-02 03:00+01")
	s.ok("enqueue", "--key", "b", "--destination", "crm", "--payload", "@"+s.write("p.json", "\ufeff"+oddPayload))
	s.ok("enqueue", "c", "--destination", "cmr", "--payload", "-").expect(0, "1 new message", `served "cmr"`)
	s.ok("enqueue", "a", "--destination", "crm", "--payload", "1").expect(0, "0 new messages; 1 key existed")
	s.run("enqueue", "d", "--destination", "crm", "--payload", "{to: 1}").expect(2, "not valid JSON")
	s.run("enqueue", "d ", "--destination", "crm", "--payload", "1").expect(2, "end with a space")
	want := "a|1|t|" + oddPayload + "\nb|2||" + oddPayload + "\nc|2||" + oddPayload
	if got := s.sql(`SELECT dedupe_key, priority, send_after = '2030-01-02 02:00Z', payload FROM outbox.messages ORDER BY id`); got != want {
		t.Errorf("the rows are\n%s", got)
	}
}

func TestEnqueueReadsFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	lines := `{"dedupe_key": "b", "destination": "crm", "payload": ` + oddPayload + `, "send_after": null, "priority": "3"}` + "\r\n \r\n" +
		`{"Dedupe_Key": 7, "destination": " crm", "payload": 1, "send_before": "", "ordering_key": "o"}`
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	s.Must(err)
	s.Stdin = "\ufeff" + lines
	s.ok("enqueue", "--dry-run").expect(0, "Would enqueue 2 new")
	s.ok("enqueue", "--file", s.write("wide.jsonl", wide)).expect(0, "Enqueued 2 new")
	if r := decode[enqueueResult](s.ok("enqueue", "--json")); r.New != 0 || r.Existing != 2 || r.Differs != 0 {
		t.Errorf("loading it again gave %+v", r)
	}
	if got := s.sql(`SELECT dedupe_key, destination, priority, ordering_key, payload FROM outbox.messages ORDER BY id`); got != "b|crm|3||"+oddPayload+"\n7|crm|2|o|1" {
		t.Errorf("the rows are\n%s", got)
	}
}

func TestEnqueueNamesABadLineAndLoadsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	line := func(key, rest string) string {
		return `{"dedupe_key": "` + key + `", "destination": "crm", "payload": ` + rest + "}\n"
	}
	for want, bad := range map[string]string{
		"not valid JSON":            line("k", "{"),
		`unknown field "sendafter"`: line("k", `1, "sendAfter": 1`),
		"payload is given twice":    line("k", `1, "payload": 2`),
		"payload is missing":        line("k", "null"),
		"dedupe_key must not hold":  line(`k\u001b`, "1"),
		"send_after is":             line("k", `1, "send_after": "2026-10-23 09:00"`),
		"priority must be":          line("k", `1, "priority": 0`),
		"it is too long":            line("k", `"`+strings.Repeat("x", 11<<20)+`"`),
		"this is not UTF-8":         line("caf\xe9", "1"),
		"JSON Lines has no comm":    "# October\n",
		"expected one whole":        "[\n",
	} {
		s.Stdin = line("good", "1") + "\n" + bad + line("later", "1")
		s.run("enqueue").expect(1, "line 3: "+want, "nothing was loaded").oneLine()
	}
	var long strings.Builder
	for i := range 2100 {
		long.WriteString(line(count(i), "1"))
	}
	s.Stdin = long.String() + line("", "1")
	s.run("enqueue").expect(1, "line 2101: dedupe_key must be")
	if n := s.Count(dedupe.StatePending); n != 0 {
		t.Errorf("%d rows were loaded", n)
	}
}
