package config

import (
	"strings"
	"testing"
)

func TestAdminTokenMustBeHardToGuess(t *testing.T) {
	t.Parallel()
	const database, good = "database: {url: postgres://localhost/app}\n", "0123456789abcdef01234567"
	if got := mustLoad(t, source(t, database, nil)).AdminToken.Reveal(); got != "" {
		t.Errorf("the default token is %q", got)
	}
	for _, line := range []string{"admin_token: " + good, "admin_token_file: " + writeFile(t, t.TempDir(), "token", good+"\r\n")} {
		if got := mustLoad(t, source(t, database+line, nil)).AdminToken.Reveal(); got != good {
			t.Errorf("%s gave %q", line, got)
		}
	}
	for token, want := range map[string]string{good[1:]: "at least 24", good + " x": "no spaces", "$A_VARIABLE_WITH_A_VERY_LONG_NAME": "${NAME}"} {
		if got := mustFail(t, source(t, database+"admin_token: "+token, nil)).Error(); !strings.Contains(got, want) || strings.Contains(got, token) {
			t.Errorf("%s gave: %s", token, got)
		}
	}
}
