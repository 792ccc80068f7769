package migrations

import (
	"crypto/sha256"
	"fmt"
	"os"
	"testing"
)

// releasedSums has the SHA-256 of each migration that users have applied. A
// release adds the lines of its new files.
var releasedSums = map[string]string{
	"001_messages.sql":  "50adc3eb302f293e859ea0c9e7518121392e9b70775bc51f59c6863d1a8a8724",
	"002_queue.sql":     "8f984888bb15b4c0e3f42a908df43166543c178828dcc612ed3c592631724513",
	"003_enqueue.sql":   "a25ba873a615384176a01cea42951d26355deac912e1d17fd6e6b32c78d9c911",
	"004_endpoints.sql": "81372edb33bf1920995edfe33aa478002d49784b010ad998ac65d9968c53f6b6",
	"005_claim.sql":     "31e3ea94335c93a66ec5019052e0612efff4b3609dbde82e36c7cbec94299d1f",
	"006_record.sql":    "009340ab2ee2efc2a3fd307aa60d6638514d11fd5834ef54eeb46076bd8e27ae",
	"007_actions.sql":   "b9a76ca23be5a60f251380ca3b05bd63faa07c96cc906f69b3c6924921178929",
	"008_events.sql":    "ed805fc38a3036583ab3eaf7703a45090ba811923e8506b8e494234ca6fe10c8",
	"009_inbox.sql":     "d2af9470dbad1a87f3b6c9e34a217a591d2192221d9d54e69fc982145f6002ad",
	"010_jobs.sql":      "4b700018349c399fdfe940107ed7c19cf85ebe4659578724db1a4e8a98122e72",
	"011_retention.sql": "122022b0a2e827afe25d76cc1d55633bc245ae0c4a9039d9a557fff7076e5e27",
	"012_notify.sql":    "bc6135ea26b878a6fc71c241d2de843991f2c84e9098e895283a5349899599c3",
	"013_activity.sql":  "527ebc425507d5c3387e7cdedd18ac43b6f9f23da33ba68b5edfdc7f96401b11",
}

func TestReleasedMigrationsNeverChange(t *testing.T) {
	t.Parallel()
	for name, want := range releasedSums {
		content, err := os.ReadFile(name)
		if err != nil {
			t.Errorf("%v. A released migration keeps its name: restore the file.", err)
		} else if got := fmt.Sprintf("%x", sha256.Sum256(content)); got != want {
			t.Errorf("%s has changed since its release (SHA-256 %s, want %s). Databases that applied it will never see the edit. "+
				"Restore the file, line endings included, and make the change in routines/ or unreleased/.", name, got, want)
		}
	}
}
