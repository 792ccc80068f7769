package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
	"github.com/outbox-dispatcher/dispatcher/migrations"
)

// mountSecrets writes files as the kubelet does: each name is a link through
// "..data", which one rename points at a new folder.
func (s *site) mountSecrets(files map[string]string) {
	s.T.Helper()
	data, folder := filepath.Join(s.Dir, "..data"), ".."+rand.Text()
	old, _ := os.Readlink(data)
	s.Must(os.Mkdir(filepath.Join(s.Dir, folder), 0o700))
	for name, content := range files {
		s.write(filepath.Join(folder, name), content+"\n")
		if old == "" {
			s.Must(os.Symlink(filepath.Join("..data", name), filepath.Join(s.Dir, name)))
		}
	}
	s.Must(os.Symlink(folder, data+"_tmp"))
	s.Must(os.Rename(data+"_tmp", data))
	if old != "" {
		s.Must(os.RemoveAll(filepath.Join(s.Dir, old)))
	}
}

// useSecretFiles mounts files that are named for settings, and gives the last
// setting of each name its _file form. The name "url" is the database's.
func (s *site) useSecretFiles(files map[string]string) {
	s.T.Helper()
	s.mountSecrets(files)
	text := s.configText()
	for name := range files {
		line := `(?s)^(.*\n    )` + name + `: [^\n]*`
		if name == "url" {
			line = `^(database:\n  )url: [^\n]*`
		}
		text = regexp.MustCompile(line).ReplaceAllString(text, "${1}"+name+"_file: "+name)
	}
	s.write("dispatcher.yaml", text)
}

// daemonRole makes a role with the daemon's rights and no more.
func (s *site) daemonRole(password string) string {
	s.T.Helper()
	role, _ := s.Role()
	s.Exec(fmt.Sprintf(`ALTER ROLE %s PASSWORD '%s'`, role, password))
	s.Must(s.Store.Grant(s.T.Context(), migrations.Grant{Kind: migrations.Dispatcher, Role: role}))
	return role
}

// lockOut changes a role's password and ends its connections.
func (s *site) lockOut(role, password string) {
	s.T.Helper()
	s.Exec(fmt.Sprintf(`ALTER ROLE %s PASSWORD '%s'`, role, password))
	s.Until("its connections are gone", func() bool {
		return apptest.Value[int](s.Rig, `SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE usename = $1`, role) == 0
	})
}

func TestRotatedAPIKeyIsUsedWithNoRestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.useSecretFiles(map[string]string{"api_key": apptest.ResendKey})
	s.start("run").url()
	s.Enqueue("before", apptest.Email, apptest.EmailPayload)
	s.Await("before", dedupe.StateSent)

	const next = "re_next_0123456789"
	s.Resend.SetKey(next, fakeresend.FullAccess)
	s.Resend.SetKey(apptest.ResendKey, fakeresend.Revoked)
	s.Enqueue("after", apptest.Email, apptest.EmailPayload)
	s.Until("the old key is refused", func() bool { return s.Row("after").ErrorCode != "" })
	s.mountSecrets(map[string]string{"api_key": next})
	s.Await("after", dedupe.StateSent)
	if n := len(s.Resend.Emails()); n != 2 {
		t.Errorf("%d emails were sent, want 2", n)
	}
}

func TestRotatedWebhookSecretSignsWithNoRestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	s.useSecretFiles(map[string]string{"secret": apptest.WebhookSecret})
	s.start("run").url()
	s.Enqueue("before", apptest.CRM, apptest.WebhookPayload)
	s.Await("before", dedupe.StateSent)

	const next = "whsec_bmV4dC1uZXh0LW5leHQtbmV4dC1uZXh0LW5leHQt"
	s.Must(s.Receiver.SetSecrets(next))
	s.Enqueue("after", apptest.CRM, apptest.WebhookPayload)
	s.Until("the old signature is refused", func() bool { return s.Receiver.Stats().BadSignatures > 0 })
	s.mountSecrets(map[string]string{"secret": next})
	s.Await("after", dedupe.StateSent)
	if n := s.Receiver.Count("after"); n != 1 {
		t.Errorf("the webhook was accepted %d times, want 1", n)
	}
}

func TestRotatedDatabasePasswordIsUsedWithNoRestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, apptest.Options{})
	role := s.daemonRole("password-one")
	s.useSecretFiles(map[string]string{"url": s.URLAs(role, "password-one")})
	daemon := s.start("run")
	daemon.url()

	s.lockOut(role, "password-two")
	daemon.await("password authentication failed")
	s.Enqueue("after", apptest.CRM, apptest.WebhookPayload)
	s.mountSecrets(map[string]string{"url": s.URLAs(role, "password-two")})
	s.Await("after", dedupe.StateSent)
	if n := s.Receiver.Count("after"); n != 1 || strings.Contains(daemon.output(), "password-") {
		t.Errorf("the webhook was accepted %d times, want 1, and no password logged:\n%s", n, daemon.output())
	}
}
