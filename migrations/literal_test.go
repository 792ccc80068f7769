package migrations

import (
	"regexp"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg/pgtest"
)

func TestPrintedScriptHasNothingThatAToolWouldReplace(t *testing.T) {
	t.Parallel()
	script := Print("outbox") + Grant{Producer, `who?:me%s\@x`}.SQL("outbox")
	for tool, placeholder := range map[string]string{
		"Knex or JDBC":          `\?`,
		"psycopg or Django":     `%`,
		"SQLAlchemy or Rails":   `[^:]:\w`,
		"a driver":              `\$\d`,
		"Flyway":                `\$\{`,
		"Npgsql":                `@[A-Za-z_]`,
		"a JavaScript template": "[`\\\\]",
		"another encoding":      `[^\x00-\x7f]`,
	} {
		if found := regexp.MustCompile(`.{0,40}` + placeholder + `.{0,40}`).FindString(script); found != "" {
			t.Errorf("%s would change %q", tool, found)
		}
	}
}

func TestPostgreSQLReadsALiteralAsItsText(t *testing.T) {
	t.Parallel()
	conn := connect(t, pgtest.URL(t))
	for _, text := range []string{"plain", `a:b:c::d ?? 100% $1 ${x} \n @me`, "<question> <question_> ? <percent>", "<colon?> `x` <?percent>%"} {
		if got := query[string](t, conn, "SELECT "+literal(text)); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}
