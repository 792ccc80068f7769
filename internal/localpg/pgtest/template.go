package pgtest

import (
	"errors"
	"os"
	"sync"
	"testing"
)

// Template returns a function that is like Database, but whose databases hold what fill has put there.
// Fill runs once, when first needed, and must close its connections. A copy is much cheaper than a migration.
func Template(fill func(databaseURL string) error) func(testing.TB) string {
	original := sync.OnceValues(func() (database, error) {
		server, err := serverURL()
		if err != nil {
			return database{}, err
		}
		d, err := createEmpty(server, os.Getenv(encodingVariable))
		if err != nil {
			return d, err
		}
		lasting.add(d)
		return d, fill(d.url)
	})
	return func(t testing.TB) string {
		t.Helper()
		URL(t)
		from, err := original()
		must(t, err)
		d, err := createDatabase(from.adminURL, "TEMPLATE "+from.name, "")
		must(t, err)
		t.Cleanup(func() { must(t, d.drop()) })
		return d.url
	}
}

// lasting has the databases that belong to no one test. Main drops them.
var lasting databases

type databases struct {
	mu  sync.Mutex
	all []database
}

func (l *databases) add(d database) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, d)
}

// drop goes from the newest to the oldest, since one may have been made through another.
func (l *databases) drop() (err error) {
	for i := len(l.all) - 1; i >= 0; i-- {
		err = errors.Join(err, l.all[i].drop())
	}
	return err
}
