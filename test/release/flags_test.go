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

func TestReleasedCommandsAndFlagsStay(t *testing.T) {
	eachRelease(t, func(t *testing.T, released version) {
		want := released.flags(t)
		want.mustSurviveIn(t, current.flags(t))

		lines := commandLines(current.read(t, "test/release/testdata/commands.txt"))
		for name := range want {
			call, ok := strings.CutPrefix(name, "dispatcher ")
			if ok && strings.HasSuffix(call, " --json") && !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, call) }) {
				t.Errorf("the fields of %q are never compared; add it to testdata/commands.txt", name)
			}
		}
	})
}

var (
	// flagLine matches a line of help such as `  -n, --limit N   at most N (default 50)`.
	flagLine = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(?: (\S+))?  +(.*)$`)
	// flagDefault matches the default that the flag library appends, and not one that is described in words.
	flagDefault = regexp.MustCompile(`\(default (".*"|\d\S*|true|\[.*\])\)$`)
)

// flags describes a command, its flags and all its subcommands, from their help.
func (v version) flags(t *testing.T, command ...string) facts {
	t.Helper()
	run := func(args ...string) result { return v.run(t, nil, slices.Concat(command, args)...) }
	name := strings.Join(slices.Concat([]string{"dispatcher"}, command), " ")
	shown := run("--help")
	if shown.code != 0 {
		t.Fatalf("%s: %s --help exited %d:\n%s", v.name, name, shown.code, shown.stderr)
	}
	help := shown.stdout
	_, flagHelp, _ := strings.Cut(help, "\nFlags:\n")

	f := facts{name: exists}
	for _, match := range flagLine.FindAllStringSubmatch(flagHelp, -1) {
		shorthand, flag, placeholder, usage := match[1], match[2], match[3], match[4]
		takes := "nothing"
		if placeholder != "" {
			// The help hides a flag's type behind a placeholder, but a number's parser refuses a word.
			takes = "text"
			if flag != "--config" && run(flag+"=word", "--help").code != 0 {
				takes = "a number"
			}
		}
		f[name+" "+flag] = fmt.Sprintf("takes %s %s", takes, flagDefault.FindString(usage))
		if shorthand != "" {
			f[name+" "+shorthand] = flag
		}
	}
	if strings.Contains(help, name+" [command]") {
		completions := v.run(t, nil, slices.Concat([]string{"__complete"}, command, []string{""})...).stdout
		for _, subcommand := range captures(t, `(?m)^([\w-]+)\t`, completions) {
			maps.Copy(f, v.flags(t, append(slices.Clone(command), subcommand)...))
		}
	}
	return f
}
