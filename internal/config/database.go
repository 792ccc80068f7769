package config

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox-dispatcher/dispatcher/migrations"
)

const exampleDatabaseURL = "postgres://USER:PASSWORD@HOST:5432/DATABASE"

func readDatabase(top *section, c *Config) {
	s := top.section("database")
	s.usedBy = NeedDatabase

	check := checkDatabaseURL
	if !s.needed() {
		// The check opens the certificates that the URL names.
		check = func(string) error { return nil }
	}
	if !s.setSecret("url", &c.Database.URL, check) {
		v := s.variable("DATABASE_URL", NeedDatabase)
		v.setSecret(&c.Database.URL, check)
		switch {
		case v.given || !s.needed() || s.malformed || top.malformed:
		case s.Path == "":
			v.report("not set; set it to " + exampleDatabaseURL + ", or name a file with --config")
		default:
			s.child("url").report("missing; set url or url_file here, or the variable DATABASE_URL")
		}
	}
	s.value("max_connections").setInt(&c.Database.MaxConnections, 1000)

	// Even SQL that is only printed names the schema.
	s.usedBy = NeedNothing
	s.value("schema").setString(&c.Database.Schema, migrations.CheckSchemaName)
	s.rejectUnknown()
}

var (
	postgresURL   = regexp.MustCompile(`^postgres(ql)?://`)
	keywordString = regexp.MustCompile(`^\w+\s*=`)
	// An unescaped / ? or # ends the password early. The rest would be taken for
	// a host or database name, and shown when the connection fails.
	splitPassword = regexp.MustCompile(`^\w+://([^/?#]*[/?#][^=]*@|[^/?#@]*:[^/?#@]*[^/?#@\d\]][/?#].*@)`)
)

// checkDatabaseURL words its own errors, because the driver's quote the URL and
// cannot always find the password in a malformed one.
func checkDatabaseURL(text string) error {
	const escape = "percent-encode any of @ : / ? # % in the password"
	if !postgresURL.MatchString(text) && !keywordString.MatchString(text) {
		return errors.New("not a PostgreSQL URL; write " + exampleDatabaseURL)
	}
	parsed, err := pgconn.ParseConfig(text)
	if splitPassword.MatchString(text) || err == nil && strings.Index(parsed.Host, "@") > 0 {
		return errors.New("the URL has an @ after its host; " + escape)
	}
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot read a file that the URL names: %w; check sslrootcert, sslcert and sslkey", pathErr.Err)
	}
	cause := err.Error()
	cause = cause[strings.LastIndex(cause, "`")+1:]
	for _, part := range []string{"sslmode", "connect_timeout", "target_session_attrs", "invalid port"} {
		if strings.Contains(cause, part) {
			return fmt.Errorf("the URL's %s is not valid; correct it, and %s", strings.TrimPrefix(part, "invalid "), escape)
		}
	}
	return errors.New("the URL cannot be read; write " + exampleDatabaseURL + ", and " + escape)
}
