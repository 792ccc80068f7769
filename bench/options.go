package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/outbox-dispatcher/dispatcher/test/release"
)

type options struct {
	scenarios           []scenario
	only                []string
	runs                int
	scale               float64
	jsonFile, chartFile string
	dispatcherBinary    string
	against             string

	concurrency, connections       int
	loopWorkers, ceilingWorkers    int
	riverWorkers, riverConnections int
	riverCooldown, riverPoll       time.Duration
	resendLimit                    int
}

func parseOptions(flags *flag.FlagSet, args []string) (options, error) {
	var o options
	flags.IntVar(&o.runs, "runs", 0, fmt.Sprintf("interleaved rounds, of which the median is reported (default %d, or %d for the headline scenarios)", usualRounds, headlineRounds))
	flags.Float64Var(&o.scale, "scale", 1, "multiplies row counts and durations; 0.05 is a quick look")
	flags.Func("only", "run only these `contenders`, separated by commas: "+strings.Join(contenderNames, ", "), o.setOnly)
	flags.StringVar(&o.jsonFile, "json", "", "write every run's figures to this `file` (relative to bench/)")
	flags.StringVar(&o.chartFile, "chart", "", "write an SVG bar chart to this `file` (relative to bench/)")
	flags.StringVar(&o.dispatcherBinary, "dispatcher", "", "measure this `binary` instead of building one")
	flags.StringVar(&o.against, "against", release.Commits[len(release.Commits)-1], "build the contender \"released\" from this git `commit`")
	flags.IntVar(&o.concurrency, "concurrency", 64, "the dispatcher's concurrency")
	flags.IntVar(&o.connections, "connections", 4, "the dispatcher's max_connections")
	flags.IntVar(&o.loopWorkers, "loop-workers", 16, "the loop's workers")
	flags.IntVar(&o.ceilingWorkers, "ceiling-workers", 128, "the ceiling's requests in flight")
	flags.IntVar(&o.riverWorkers, "river-workers", 2000, "River's MaxWorkers")
	flags.IntVar(&o.riverConnections, "river-connections", 10, "the size of River's pool")
	flags.DurationVar(&o.riverCooldown, "river-cooldown", time.Millisecond, "River's FetchCooldown")
	flags.DurationVar(&o.riverPoll, "river-poll", time.Second, "River's FetchPollInterval")
	flags.IntVar(&o.resendLimit, "resend-limit", 2*emailRequestRate, "the requests a second that the fake Resend allows in bulk-email")
	flags.Usage = func() {
		out := flags.Output()
		_, _ = fmt.Fprint(out, "Usage: go run -C bench . [flags] [scenario...]\n\nScenarios (all of them if none is named):\n")
		for _, s := range scenarios {
			_, _ = fmt.Fprintf(out, "  %-15s %s\n", s.name, s.plan(&lab{options: options{scale: 1}}).title)
		}
		_, _ = fmt.Fprint(out, "\nFlags:\n")
		flags.PrintDefaults()
	}
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	for _, name := range flags.Args() {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return strings.EqualFold(s.name, name) })
		if i < 0 {
			return o, fmt.Errorf("there is no scenario %q; -help lists them, and flags go before them", name)
		}
		o.scenarios = append(o.scenarios, scenarios[i])
	}
	if o.scenarios == nil {
		o.scenarios = scenarios
	}
	return o, o.check()
}

func (o *options) setOnly(list string) error {
	for name := range strings.SplitSeq(strings.ToLower(list), ",") {
		name = strings.TrimSpace(name)
		if !slices.Contains(contenderNames, name) {
			return fmt.Errorf("choose from %s", strings.Join(contenderNames, ", "))
		}
		o.only = append(o.only, name)
	}
	return nil
}

func (o *options) check() error {
	if inRange := o.scale > 0 && o.scale <= 100; !inRange {
		return errors.New("-scale must be above 0 and at most 100")
	}
	if o.runs < 0 {
		return errors.New("-runs must be at least 1, or 0 for each scenario's own number")
	}
	if min(o.concurrency, o.connections, o.loopWorkers, o.ceilingWorkers, o.riverWorkers, o.riverConnections, o.resendLimit) < 1 {
		return errors.New("concurrency, workers, connections and -resend-limit must each be at least 1")
	}
	if o.against == "" {
		return errors.New("-against needs a commit; to leave the release out, use -only")
	}
	for _, path := range []string{filepath.Dir(o.jsonFile), filepath.Dir(o.chartFile), filepath.Clean(o.dispatcherBinary)} {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("%w; relative paths start in bench/", err)
		}
	}
	return nil
}

func (o *options) tuning() string {
	return fmt.Sprintf("dispatcher: concurrency %d, %d connections; released: the same, at commit %.12s; river: %d workers, %d connections, cooldown %s, poll %s; loop: %d workers; ceiling: %d workers; fake Resend: %d requests a second",
		o.concurrency, o.connections, o.against, o.riverWorkers, o.riverConnections, o.riverCooldown, o.riverPoll, o.loopWorkers, o.ceilingWorkers, o.resendLimit)
}

// admits reports whether -only lets a contender run.
func (o *options) admits(c contender) bool { return o.only == nil || slices.Contains(o.only, c.name) }

// rows scales a row count.
func (o *options) rows(full int) int { return max(1, int(float64(full)*o.scale)) }

// span scales a duration.
func (o *options) span(full time.Duration) time.Duration {
	return max(100*time.Millisecond, time.Duration(float64(full)*o.scale).Round(time.Millisecond))
}
