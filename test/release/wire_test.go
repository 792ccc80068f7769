//go:build release

package release

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
)

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z`)

// wire describes the first request for each message.
func (s *site) wire() facts {
	f, seen := facts{}, map[string]bool{}
	for _, r := range s.received("") {
		// A notification's key is random. The SQL script compares its payload.
		if !seen[r.key] && !strings.HasPrefix(r.key, "dispatcher-notify/") {
			maps.Copy(f, r.facts())
		}
		seen[r.key] = true
	}
	return f
}

// facts are the request's path, body and headers, less what the clock or an SDK's version decides.
func (r request) facts() facts {
	name := "request for " + r.key + ": "
	f := facts{name + "path": r.path, name + "body": timestamp.ReplaceAllString(r.body, "TIME")}
	for header, values := range r.header {
		value := strings.Join(values, ", ")
		switch {
		case strings.HasPrefix(header, "X-Stripe-Client-"), header == "User-Agent" && r.header.Get("Webhook-Id") == "":
			continue
		case header == "Webhook-Timestamp":
			value = exists
		case header == "Webhook-Signature":
			value = fmt.Sprint(strings.Count(value, "v1,"), " signatures") // The receiver verifies them.
		}
		f[name+header] = value
	}
	return f
}
