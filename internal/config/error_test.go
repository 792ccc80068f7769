package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func mustFail(t *testing.T, src Source) *Error {
	t.Helper()
	_, err := Load(src)
	e, ok := errors.AsType[*Error](err)
	if !ok {
		t.Fatalf("got %v; want a *config.Error", err)
	}
	return e
}

func TestMistakeIsReportedOnceWithLineAndFix(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		text string
		line int
		want string
	}{
		{"\nlisen: :1", 2, `unknown setting "lisen"; did you mean "listen"?`},
		{"database:\n  pool: 1", 2, "the settings here are url, url_file, max_connections, schema"},
		{"listen: :1\n\nlisten: :2", 3, "already set on line 1"},
		{"listen: 9464", 1, "write HOST:PORT"},
		{"listen: [a]", 1, "a single value"},
		{"listen: !x", 1, "in quotes"},
		{"listen: ${A:-b}", 1, "write a variable as ${NAME}"},
		{"listen: ${ABSENT}", 1, "ABSENT is not set"},
		{"listen: ${EMPTY}", 1, "EMPTY is empty"},
		{"retention: 30", 1, "needs a unit"},
		{"retention: 36501d", 1, "the most is 36500d"},
		{"- a", 1, "expected settings"},
		{"database:\n\tschema: a\nlisten: :1", 2, "a tab"},
		{"database:\n  schema: a\n\turl: b", 3, "a tab"},
		{"\ndatabase:\n  schema: a\n  url: b\n max_connections: 1\nlisten: :1", 5, "check the indentation"},
		{"\n\ndatabase: {url: ${A}}\n", 3, `write "${NAME}"`},
		{"\nlisten: *a\n\n", 2, "not defined above"},
		{"listen: :1\n---\nlisten: :2", 3, "second YAML document"},
		{"\n# caf\xe9", 2, "save the file as UTF-8"},
		{"database: &a {<<: [*a, *a]}", 1, "in a circle"},
		{"database: {schema: '" + strings.Repeat("a", 64) + "'}", 1, "database.schema"},
		{"database: {max_connections: 0}", 1, "from 1 to 1000"},
		{"database: {url: 'mysql://db/app?a=b'}", 1, "not a PostgreSQL URL"},
		{"database: {url: 'postgres://db/app?sslmode=on'}", 1, "sslmode is not valid"},
		{"database: {url: 'postgres://u:12/3@db/app'}", 1, "percent-encode"},
		{"database: {url: 'postgres://db/app?sslmode=verify-full&sslrootcert=absent'}", 1, "no such file"},
		{"destinations:\n  d:", 2, "destinations.d.type: missing"},
		{"destinations:\n  d: resend", 2, "expected settings"},
		{"destinations:\n  d: {type: strip}", 2, `did you mean "stripe"?`},
		{"destinations:\n  d: {type: resend, api_key: re_1, batch: 101}", 2, "from 2 to 100, or 1 for no batches"},
		{"destinations:\n  d: {type: resend, api_key: re_1, batch: 0}", 2, "from 2 to 100"},
		{"destinations:\n  d: {type: resend, api_key: re_1, batch: true}", 2, "whole number"},
		{"destinations:\n  d: {type: stripe, api_key: sk_test_1, batch: 100}", 2, "belongs to resend destinations"},
		{"destinations:\n  d: {type: stripe}", 2, "set api_key or api_key_file"},
		{"destinations:\n  d: {type: stripe, api_key: pk_test_1}", 2, "publishable"},
		{"destinations:\n  d: {type: resend, api_key: $KEY}", 2, "as ${NAME}"},
		{"destinations:\n  d: {type: resend, api_key_file: absent}", 2, "no such file"},
		{"destinations:\n  d: {type: webhook, secret: " + signingSecret + "}", 2, "d.url: missing"},
		{"destinations:\n  d: {type: webhook, url: 'ftp://a', secret: " + signingSecret + "}", 2, "d.url: "},
		{"destinations:\n  d: {type: webhook, url: 'https://a.test', secret: 'a!'}", 2, "d.secret: "},
		{"destinations:\n  ep_1:", 2, "kept for the ids"},
		{"destinations:\n  endpoints:", 2, "kept for all endpoints"},
		{"destinations:\n  a b:", 2, "1 to 63"},
		{"destinations:\n  " + strings.Repeat("a", 64) + ":", 2, "1 to 63"},
		{resendHead + "    api_key_file: a", 5, "keep one"},
		{resendHead + "    from: nobody", 5, "d.from: "},
		{resendHead + "    look_first: 1d", 5, "belongs to stripe and http destinations, and this one is resend"},
		{resendHead + "    key_window: 23h1s", 5, "23h or less"},
		{resendHead + "    rate: NaN", 5, "requests per second"},
		{resendHead + "    rate: -1", 5, "requests per second"},
		{resendHead + "    base_url: localhost:1", 5, "http or https"},
		{resendHead + "    retry: {initial: 2s, max: 1s}", 5, "longer than retry.max"},
		{resendHead + "    retry: {max:1s}", 5, "space after the colon"},
		{stripeHead + "    on_no_match: skip", 5, "one of send, hold"},
		{"endpoints:\n  url: a", 2, "each endpoint's own"},
		{"endpoints:\n  allow_networks:\n  - 10.0.0.0/8\n  - 10.0.0.1/8", 4, "10.0.0.1/32 for the one address"},
		{"endpoints:\n  allow_networks: lan", 2, "write CIDR"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			src := source(t, tc.text, env{"DATABASE_URL": databaseURL, "EMPTY": " "})
			got := mustFail(t, src).Error()
			if !strings.HasPrefix(got, fmt.Sprintf("%s:%d: ", src.Path, tc.line)) || !strings.Contains(got, tc.want) || strings.Contains(got, "\n") {
				t.Errorf("%q\ngot  %s\nwant line %d alone, with %q", tc.text, got, tc.line, tc.want)
			}
		})
	}
}

func TestProblemOnNoLineNamesItsSource(t *testing.T) {
	t.Parallel()
	for want, src := range map[string]Source{
		"DATABASE_URL: not set":             {Getenv: env{}.get},
		"DISPATCHER_LISTEN: not an address": {Getenv: env{"DATABASE_URL": databaseURL, "DISPATCHER_LISTEN": "80"}.get},
		"absent.yaml: cannot read":          {Path: "absent.yaml"},
		"c.yaml: database.url: missing":     source(t, "", nil),
		"larger than 1 MiB":                 source(t, strings.Repeat("#", maxFileSize+1), nil),
	} {
		if got := mustFail(t, src).Error(); !strings.Contains(got, want) {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}

func TestNoSecretLeaks(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	show := func(v any) {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			fmt.Fprintf(&out, verb+"\n", v)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("shown", "v", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("shown", "v", v)
		if err := json.NewEncoder(&out).Encode(v); err != nil {
			t.Fatal(err)
		}
	}
	c := mustLoad(t, Source{Path: "../../configs/dispatcher.yaml", Getenv: fullEnv.get})
	for _, v := range []any{c, c.Database.URL, c.Destinations[0].Sender, c.Destinations[1].Sender, c.Destinations[2].Sender} {
		show(v)
	}
	for _, text := range []string{
		"database: {url: 'postgres://u:hunter2@db:port/app'}", "database: {url: 'postgres://u:hunter2%zz@db'}",
		"database: {url: 'postgres://u:1/hunter2@db'}", "database: {url: 'postgres://u:a#hunter2@db'}",
		"database: {url: \"password='hunter2\"}", "database: {url: postgres://u:a,hunter2@db}",
		"database: {url_file: '${DATABASE_URL}'}", "database: {schema: '${DATABASE_URL}'}", "database: ${DATABASE_URL}",
		"listen: ${DATABASE_URL}", "retention: ${RESEND_API_KEY}", "listen: *hunter2", "listen: !hunter2", "listen: a${hunter2",
		"destinations: {d: {type: resend, api_key:re_hunter2}}", "destinations: {d: {type: re_hunter2}}",
		"destinations: {d: {type: resend, api_key: re_hunter2 x}}", "destinations: {d: {type: stripe, api_key_file: sk_hunter2}}",
		"destinations: {d: {type: webhook, url: 'ftp://u:hunter2@a/%zz', secret: 'hunter2!'}}",
		resendHead + "    from: ${RESEND_API_KEY}", resendHead + "    base_url: https://u:hunter2@a",
	} {
		show(mustFail(t, source(t, text, fullEnv)))
	}
	show(mustFail(t, Source{Path: databaseURL}))
	for line := range strings.Lines(out.String()) {
		if strings.Contains(line, "hunter2") {
			t.Errorf("leaked: %s", line)
		}
	}
}
