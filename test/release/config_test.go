//go:build release

package release

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// These run "check", which loads a configuration and contacts no provider.
func TestReleasedSettingsStillLoad(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		s := install(t, current)
		env := []string{
			"DATABASE_URL=" + s.dispatcher.url, "RESEND_API_KEY=re_release", "RESEND_FROM=reports@acme.test",
			"STRIPE_SECRET_KEY=sk_test_release", "CRM_WEBHOOK_SECRET=" + webhookSecret,
		}
		everySetting := current.read(t, "test/release/testdata/settings.yaml")
		for name, content := range map[string]string{
			"example.yaml": released.read(t, "configs/dispatcher.yaml"), "settings.yaml": everySetting,
			"url": s.dispatcher.url, "token": adminToken, "key": "sk_test_release", "secret": webhookSecret,
		} {
			must(t, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600))
		}
		for _, v := range []version{released, current} {
			for _, file := range []string{"example.yaml", "settings.yaml"} {
				if r := v.run(t, env, "check", "--config", filepath.Join(s.dir, file)); r.code != 0 {
					t.Errorf("%s refuses %s:\n%s", v.name, file, r.stderr)
				}
			}
			if r := v.run(t, env, "check"); r.code != 0 || !strings.Contains(r.stdout, "billing") || !strings.Contains(r.stdout, "email") {
				t.Errorf("%s does not take billing and email from the environment:\n%s%s", v.name, r.stdout, r.stderr)
			}
		}

		// The reference's tables name the settings in their first column.
		firstColumns := captures(t, `(?m)^\| ([^|]+) \|`, released.read(t, "docs/configuration.md"))
		used := everySetting + current.read(t, "test/release/testdata/site.yaml") + released.read(t, "configs/dispatcher.yaml")
		for _, key := range captures(t, "[`.]([a-z_]+)`", strings.Join(firstColumns, " ")) {
			if !regexp.MustCompile(`(?m)^[^#\n]*\b` + key + `:`).MatchString(used) {
				t.Errorf("the documented setting %s is never loaded; add it to testdata/settings.yaml", key)
			}
		}
	})
}
