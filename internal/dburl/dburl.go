// Package dburl reads the database's URL, which the dispatcher usually shares with
// psql and with the application's ORM. The driver knows only some of libpq's
// parameters, and would send all others to the server as settings.
package dburl

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Example is the form of a URL, for errors.
const Example = "postgres://USER:PASSWORD@HOST:5432/DATABASE"

const escapeAdvice = "percent-encode any of @ : / ? # % in the password"

var (
	postgresURL   = regexp.MustCompile(`^postgres(ql)?://`)
	keywordString = regexp.MustCompile(`^\w+\s*=`)
	// An unescaped / ? or # ends the password early. The rest would be taken for
	// a host or database name, and shown when the connection fails.
	splitPassword = regexp.MustCompile(`^\w+://([^/?#]*[/?#][^=]*@|[^/?#@]*:[^/?#@]*[^/?#@\d\]][/?#].*@)`)
	// knownName finds the parameter that one of the driver's errors is about.
	knownName = regexp.MustCompile(`\b(sslmode|sslcertmode|sslcert|sslkey|sslpassword|connect_timeout|target_session_attrs|channel_binding|` +
		`require_auth|(min|max)_protocol_version|service|port|pool_[a-z_]+|(statement|description)_cache_capacity|default_query_exec_mode)\b`)
)

// Parse reads a URL, or libpq's form "host=... dbname=...". The connection is never
// less protected than the text asks: what cannot be honoured is refused. An error
// names the parameter and quotes no value.
func Parse(text string) (*pgxpool.Config, error) {
	if !postgresURL.MatchString(text) && !keywordString.MatchString(text) {
		return nil, errors.New("not a PostgreSQL URL; write " + Example)
	}
	cfg, err := pgxpool.ParseConfig(text)
	if splitPassword.MatchString(text) || err == nil && strings.Index(cfg.ConnConfig.Host, "@") > 0 {
		return nil, errors.New("the URL has an @ after its host; " + escapeAdvice)
	}
	if err != nil {
		return nil, reword(err)
	}
	// The driver builds its TLS settings from the host and the mode, so a change to either needs a second reading.
	if implied := impliedBy(text, &cfg.ConnConfig.Config); implied != text {
		if cfg, err = pgxpool.ParseConfig(implied); err != nil {
			return nil, reword(err)
		}
	}
	if err := apply(&cfg.ConnConfig.Config); err != nil {
		return nil, err
	}
	return cfg, nil
}

// reword replaces an error of the driver's. Those quote the URL, and cannot always
// find the password in a malformed one.
func reword(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read a file that the URL names: %w; check sslrootcert, sslcert and sslkey", pathErr.Err)
	}
	cause := err.Error()
	if name := knownName.FindString(cause[strings.LastIndex(cause, "`")+1:]); name != "" {
		return fmt.Errorf("the URL's %s is not valid; correct it, and %s", name, escapeAdvice)
	}
	return errors.New("the URL cannot be read; write " + Example + ", and " + escapeAdvice)
}

// verifiedThenSSL matches where ssl=true would undo an earlier, stricter sslmode.
var verifiedThenSSL = regexp.MustCompile(`^.*[?&]sslmode=(verify-ca|verify-full)&(.*&)?ssl=true(&|$)`)

// impliedBy adds the host and the sslmode that other parameters call for.
func impliedBy(text string, c *pgconn.Config) string {
	plain := false
	for _, way := range ways(c) {
		plain = plain || way.TLSConfig == nil && !isSocket(way.Host)
	}
	if address := c.RuntimeParams["hostaddr"]; address != "" && isSocket(c.Host) {
		// The first reading saw a socket, and so says nothing of TLS.
		text = with(text, "host", address)
		if again, err := pgconn.ParseConfig(text); err == nil && !isSocket(again.Host) {
			return impliedBy(text, again)
		}
	}
	if match := verifiedThenSSL.FindStringSubmatch(text); match != nil && !plain {
		return with(text, "sslmode", match[1])
	}
	// As in libpq, the variable gives way to an sslmode.
	_, given := c.RuntimeParams["requiressl"]
	counts := given || !strings.Contains(text, "sslmode") && os.Getenv("PGSSLMODE") == ""
	if plain && (counts && lookUp(c, "requiressl") == "1" || sslAsksForTLS[c.RuntimeParams["ssl"]]) {
		return with(text, "sslmode", "require")
	}
	return text
}

// with appends a parameter, which then overrides any of that name.
func with(text, name, value string) string {
	switch {
	case !postgresURL.MatchString(text):
		return text + " " + name + "='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value) + "'"
	case !strings.Contains(text, "?"):
		text += "?"
	case !strings.HasSuffix(text, "?") && !strings.HasSuffix(text, "&"):
		text += "&"
	}
	return text + name + "=" + url.PathEscape(value)
}

// ways lists the driver's tries at a connection: each host, with TLS or without.
func ways(c *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

func isSocket(host string) bool { return strings.HasPrefix(host, "/") }

// Refused reports whether a server or a pooler turned a connection down for one of
// its URL's settings. Trying again cannot help.
func Refused(err error) bool {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	if !connecting || !answered {
		return false
	}
	switch refusal.Code {
	case "42704", "42602", "42601", "22023", "55P02": // its name, the syntax of options, its value, or it cannot be set
		return true
	case "42501": // This is also the code for a role that may not connect.
		return strings.HasPrefix(refusal.Routine, "set_config_option")
	}
	return strings.Contains(refusal.Message, "unsupported startup parameter") // PgBouncer has no code for it.
}
