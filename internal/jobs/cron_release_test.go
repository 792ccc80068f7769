package jobs

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	cron "github.com/netresearch/go-cron"
)

// A schedule's times and its periods' names follow from its parsed fields, and dedupe keys
// are built from those names. The first release parsed with cron.ParseStandard.
func TestScheduleThatTheFirstReleaseTookKeepsItsFields(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	names := map[int][]string{monthField: {"jan", "feb", "jul", "dec"}, weekdayField: {"sun", "mon", "fri", "sat"}}
	item := func(place int) string {
		value := func() string {
			if own := names[place]; own != nil && random.IntN(3) == 0 {
				return own[random.IntN(len(own))]
			}
			return fmt.Sprint(random.IntN(cronFields[place].cycle + 2))
		}
		base := []string{"*", "*", "?", "", value(), value(), value() + "-" + value()}[random.IntN(7)]
		if random.IntN(4) == 0 {
			return fmt.Sprintf("%s/%d", base, 1+random.IntN(cronFields[place].cycle))
		}
		return base
	}
	compared := 0
	for range 4000 {
		fields := make([]string, len(cronFields))
		for place := range fields {
			if fields[place] = item(place); random.IntN(4) == 0 {
				fields[place] += "," + item(place)
			}
		}
		text := strings.Join(fields, " ")
		parsed, err := cron.ParseStandard(text)
		if err != nil {
			continue
		}
		want := parsed.(*cron.SpecSchedule)
		want.Location, want.MaxSearchYears, want.DowOrDom = time.UTC, searchYears, true
		got, err := ParseSchedule(text)
		if fires := !want.Next(sampleFrom).IsZero(); (err == nil) != fires || fires && !reflect.DeepEqual(got.spec, want) {
			t.Fatalf("%q gives %+v, %v; want %+v", text, got.spec, err, want)
		}
		compared++
	}
	if compared < 400 {
		t.Errorf("only %d schedules were compared", compared)
	}
}
