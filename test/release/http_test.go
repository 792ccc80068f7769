//go:build release

package release

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// routes are requests to the daemon: a method, a path, and any form.
var routes = []string{
	"GET /healthz", "GET /readyz", "GET /metrics",
	"GET /", "GET /messages", "GET /messages?state=unknown", "GET /destinations", "GET /endpoints", "GET /jobs",
	"GET /message?key=sent/billing", "GET /message?key=missing", "GET /job?name=nightly", "GET /static/base.css",
	"GET /sign-in", "POST /sign-in token=" + adminToken, "POST /sign-in token=wrong", "POST /sign-out",
	// The first three are refused or ask for confirmation, and so change nothing.
	"POST /retry key=sent/email", "POST /cancel key=doubt/billing", "POST /resolve key=unknown/billing&as=sent&reason=seen",
	"POST /pause destination=crm", "POST /resume destination=crm",
}

// routes gives the status and type of each route's reply, with and without the admin token.
func (s *site) routes(d *daemon) facts {
	f := facts{}
	for _, route := range routes {
		f[route], _ = s.fetch(d, route, "")
		f[route+", with the token"], _ = s.fetch(d, route, adminToken)
	}
	return f
}

func (s *site) fetch(d *daemon, route, token string) (summary, body string) {
	s.t.Helper()
	method, rest, _ := strings.Cut(route, " ")
	path, form, _ := strings.Cut(rest, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+d.address+path, strings.NewReader(form))
	must(s.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultTransport.RoundTrip(req) // It follows no redirect.
	must(s.t, err)
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	must(s.t, err)
	mediaType, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	return resp.Status + " " + mediaType, string(content)
}

var (
	metricType = regexp.MustCompile(`(?m)^# TYPE (dispatcher_\w+) (\w+)$`)
	series     = regexp.MustCompile(`(?m)^(dispatcher_\w+)(\{.*\})? `)
	label      = regexp.MustCompile(`(\w+)="([^"]*)"`)
	// Alerts and dashboards select by the values of these labels.
	enumeratedLabels = []string{"state", "outcome", "verdict", "kind", "code"}
)

// metrics gives each metric's type and labels.
func (s *site) metrics(d *daemon) facts {
	var text string
	// A look is counted just after its result is stored. If it never is, the comparison says so.
	eventually(func() bool {
		_, text = s.fetch(d, "GET /metrics", "")
		return strings.Contains(text, "dispatcher_looks_total{")
	})
	f := facts{}
	for _, match := range metricType.FindAllStringSubmatch(text, -1) {
		f["metric "+match[1]] = match[2]
	}
	for _, match := range series.FindAllStringSubmatch(text, -1) {
		for _, pair := range label.FindAllStringSubmatch(match[2], -1) {
			f["metric "+match[1]+" has the label "+pair[1]] = exists
			if slices.Contains(enumeratedLabels, pair[1]) {
				f["metric "+match[1]+" has "+pair[0]] = exists
			}
		}
	}
	return f
}
