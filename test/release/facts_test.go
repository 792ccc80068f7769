//go:build release

package release

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// facts are what a user could observe of one version and rely on. Each has a
// name, such as "dispatcher list --limit", and a value, such as its default.
type facts map[string]string

// exists is the value of a fact whose name says it all.
const exists = "exists"

// brokenBy lists the facts that later lacks or changes. It may add any.
func (f facts) brokenBy(later facts) (broken []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if value, ok := later[name]; !ok {
			broken = append(broken, "gone: "+name)
		} else if value != f[name] {
			broken = append(broken, fmt.Sprintf("changed: %s\n    want: %s\n    got:  %s", name, f[name], value))
		}
	}
	return broken
}

func (f facts) mustSurviveIn(t *testing.T, later facts) {
	t.Helper()
	if len(f) == 0 {
		t.Fatal("nothing was observed, so nothing was compared")
	}
	if broken := f.brokenBy(later); broken != nil {
		t.Errorf("%d of %d facts no longer hold. What is released may grow, but must not change:\n%s",
			len(broken), len(f), strings.Join(broken, "\n"))
	}
}

// mentions reports whether the name of any fact contains the text.
func (f facts) mentions(text string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(f)), func(name string) bool { return strings.Contains(name, text) })
}

// captures returns the first group of each match, without repeats. It fails if
// there is none, since a check of an empty list would always pass.
func captures(t *testing.T, pattern, text string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	if found == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	slices.Sort(found)
	return slices.Compact(found)
}
