package config

import (
	"fmt"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/dashboard"
)

func readAdmin(top *section, c *Config) { top.setSecret("admin_token", &c.AdminToken, checkAdminToken) }

func checkAdminToken(token string) error {
	const fix = "make one with: openssl rand -hex 24"
	switch {
	case strings.HasPrefix(token, "$"):
		return fmt.Errorf("this looks like a variable, not a token; write it as ${NAME}, or %s", fix)
	case len(token) < dashboard.MinTokenLength:
		return fmt.Errorf("a token has at least %d characters, so that it cannot be guessed; %s", dashboard.MinTokenLength, fix)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("a token has no spaces or characters outside ASCII, so that it fits in a header; %s", fix)
	}
	return nil
}
