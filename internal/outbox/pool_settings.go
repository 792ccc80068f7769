package outbox

import (
	"fmt"
	"strings"
)

// isolationSQL must come first in a transaction. Claims and results have to see what
// others have just committed. A serializable daemon would also abort producers.
// SET TRANSACTION does the same, but without a BEGIN it logs a warning.
const isolationSQL = `SET transaction_isolation = 'read committed'`

// tooLateCode refuses what had to come first in its transaction: a change of isolation, or a VACUUM.
const tooLateCode = "25001"

// The states of pool.isolation, which is what the pool knows of the sessions' default.
const (
	defaultUnknown int32 = iota
	// defaultReadCommitted lets a call leave out isolationSQL.
	defaultReadCommitted
	// defaultStricter is final, since a pooler's sessions can differ from each other.
	defaultStricter
)

// settingsSQL makes the settings for one transaction. It fails with tooLateCode unless that is read
// committed, so nothing that follows it runs at another level. Its first column says whether that level is the default.
func settingsSQL(fromURL map[string]string, environment string) string {
	return `SELECT set_config('transaction_isolation', 'read committed', true) = current_setting('default_transaction_isolation'), ` +
		settings(fromURL, environment, true)
}

// settings is an expression that turns off the server's timeouts, since each call has a deadline that
// suits its work. It keeps any that the URL sets, because that one was meant for us.
// Unless they are local, the settings last for the session.
func settings(fromURL map[string]string, environment string, local bool) string {
	set := func(name, value string) string {
		return fmt.Sprintf(`set_config('%s', '%s', %t)`, name, strings.ReplaceAll(value, "'", "''"), local)
	}
	asked := strings.ToLower(strings.ReplaceAll(fmt.Sprint(fromURL), "-", "_"))
	// A SQL_ASCII database stores any bytes. One text that is not UTF-8 would fail a whole result.
	steps := []string{`CASE WHEN getdatabaseencoding() = 'SQL_ASCII' THEN ` + set("client_encoding", "SQL_ASCII") + ` END`}
	for _, name := range []string{"statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout", "transaction_timeout"} {
		if !strings.Contains(asked, name) {
			// A server that is too old for a setting gives null.
			steps = append(steps, fmt.Sprintf(`CASE WHEN current_setting('%s', true) <> '0' THEN %s END`, name, set(name, "0")))
		}
	}
	if environment != "" {
		steps = append(steps, set("dispatcher.environment", environment))
	}
	return "ROW(" + strings.Join(steps, ", ") + ")::text"
}

// beginSQL starts a transaction that spans several round trips. It ends in a select list.
func (p *pool) beginSQL() string {
	return "BEGIN ISOLATION LEVEL READ COMMITTED;" + *p.settings.Load()
}
