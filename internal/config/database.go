package config

import (
	"github.com/outbox-dispatcher/dispatcher/internal/dburl"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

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
			v.report("not set; set it to " + dburl.Example + ", or name a file with --config")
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

func checkDatabaseURL(text string) error {
	_, err := dburl.Parse(text)
	return err
}
