package dev

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/localpg"
)

// startDatabase starts the private PostgreSQL. On a chosen port, its URL is the same in every run.
func startDatabase(ctx context.Context, port int, voice *narrator) (*localpg.Server, error) {
	options := localpg.Options{Durable: true, Progress: voice, Port: port}
	if port != 0 {
		if address := fmt.Sprint("127.0.0.1:", port); !free(ctx, address) {
			return nil, fmt.Errorf("the database cannot listen on %s, which is in use or reserved; choose another port with --db-port", address)
		}
		var err error
		if options.Password, err = keptPassword(); err != nil {
			voice.say("The database's password is for this run only, since it cannot be kept: %v", err)
		}
	}
	return localpg.Start(ctx, options)
}

// urlSafe is a password that needs no encoding.
var urlSafe = regexp.MustCompile(`^[\w.~-]+$`)

// keptPassword is made once for each user. A well-known one would let anybody
// on the machine run programs as this user, through the database's superuser.
func keptPassword() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "dispatcher", "dev-password")
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createOnce(path, rand.Text()); err == nil {
			content, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return "", err
	}
	password := strings.TrimSpace(string(content))
	if !urlSafe.MatchString(password) {
		return "", fmt.Errorf("%s must hold only letters and digits; delete it to get a new one", path)
	}
	return password, nil
}

// createOnce makes a whole file that only this user can read, unless another run has just made it.
func createOnce(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	draft := path + "." + rand.Text()
	if err := os.WriteFile(draft, []byte(content), 0o600); err != nil {
		return err
	}
	defer os.Remove(draft)
	if err := os.Link(draft, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
