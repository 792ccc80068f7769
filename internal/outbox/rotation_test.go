package outbox_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/secret"
)

func TestMalformedRotatedURLLeavesTheLastOneInUse(t *testing.T) {
	t.Parallel()
	r := apptest.New(t, apptest.Options{})
	path := filepath.Join(t.TempDir(), "url")
	r.Must(os.WriteFile(path, []byte(r.Config.Database.URL.Reveal()), 0o600))
	url, err := secret.FromFile(path)
	r.Must(err)
	store, err := outbox.Open(t.Context(), outbox.Options{URL: url, Schema: r.Store.Schema()})
	r.Must(err)
	defer store.Close()

	const malformed = "postgres://app@127.0.0.1:port/app"
	r.Must(os.WriteFile(path, []byte(malformed), 0o600))
	r.Until("the file is read again", func() bool { return url.Reveal() == malformed })
	r.Must(store.Ready(t.Context())) // The pool's first connection.
}
