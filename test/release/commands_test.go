//go:build release

package release

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakestripe"
)

// commandLines lists the lines of testdata/commands.txt.
func commandLines(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return line == "" || line[0] == '#' })
}

// commands runs testdata/commands.txt, and gives each line's exit code and JSON fields.
func (s *site) commands(v version) facts {
	s.t.Helper()
	// These give the audit a finding, and an account that it cannot read.
	s.stripe.Seed(fakestripe.Intent{BillingKey: "no row", Customer: "cus_9", Amount: 100})
	s.stripe.SetAccountRevoked("acct_1", true)

	f, env := facts{}, s.env(v, s.dispatcher)
	hooks := strings.NewReplacer("HOOKS", s.serve(s.t, "endpoint")+"/hooks")
	for i, line := range commandLines(current.read(s.t, "test/release/testdata/commands.txt")) {
		name := fmt.Sprintf("command %d, dispatcher %s:", i+1, line)
		r := v.run(s.t, env, strings.Fields(hooks.Replace(line))...)
		f[name+" exit code"] = strconv.Itoa(r.code)
		if strings.Contains(line, "--json") && r.stdout != "" {
			var value any
			if err := json.Unmarshal([]byte(r.stdout), &value); err != nil {
				s.t.Errorf("%s %v in\n%s", name, err, r.stdout)
			}
			f.addJSON(name+" ", "", value)
		}
	}
	return f
}

// Scripts branch on the values of these fields.
var enumeratedFields = []string{
	"state", "status", "kind", "outcome", "error_code", "type", "action", "actions", "obstacle", "health", "event", "was",
	"changed", "already", "refused", "new", "existing", "ok", "paused", "dry_run",
}

// addJSON adds a fact for each path, and one for each type that is found there.
// An array's items share one path.
func (f facts) addJSON(path, field string, value any) {
	f[path] = exists
	switch value := value.(type) {
	case nil:
		// Whether a measurement is null depends on timing.
	case map[string]any:
		f[path+" is an object"] = exists
		for field, item := range value {
			f.addJSON(path+"."+field, field, item)
		}
	case []any:
		f[path+" is an array"] = exists
		for _, item := range value {
			f.addJSON(path+"[]", field, item)
		}
	default:
		f[fmt.Sprintf("%s is a %T", path, value)] = exists
		if slices.Contains(enumeratedFields, field) {
			f[fmt.Sprintf("%s is %v", path, value)] = exists
		}
	}
}

// health gives the exit codes of the one command that needs a running daemon.
func (s *site) health(v version, d *daemon) facts {
	f := facts{}
	for _, line := range []string{"health", "health --ready"} {
		f["dispatcher "+line] = strconv.Itoa(v.run(s.t, []string{"DISPATCHER_LISTEN=" + d.address}, strings.Fields(line)...).code)
	}
	return f
}
