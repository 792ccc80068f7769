package config

import (
	"strings"
	"testing"
)

func TestTextPastedFromAPageReadsLikeTypedText(t *testing.T) {
	const database = "database:\n  url: postgres://localhost/app\n"
	pasted := strings.ReplaceAll(database+"endpoints:\n  max_in_flight: 7 \n", " ", "\u00a0")
	c, err := Load(source(t, pasted, nil))
	if err != nil || c.Endpoints.MaxInFlight != 7 {
		t.Errorf("no-break spaces gave %+v, %v", c, err)
	}
	if got := mustFail(t, source(t, "```yaml\n"+database+"```\n", nil)).Error(); !strings.Contains(got, "Markdown fence") {
		t.Errorf("a fence gave %s", got)
	}
}
