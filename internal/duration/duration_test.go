package duration

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"
)

func TestParseReadsWhatPeopleWrite(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{
		"250ms": 250 * time.Millisecond, "30s": 30 * time.Second, "23h": 23 * time.Hour,
		"7d": 7 * Day, "1d12h": 36 * time.Hour, " 1 D 12 H\r\n": 36 * time.Hour,
		"1.5d": 36 * time.Hour, ".5s": 500 * time.Millisecond, "0h5m": 5 * time.Minute,
		"1ns": 1, "3µs": 3000, "106751d23h47m16.854775807s": math.MaxInt64,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParseNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	for want, texts := range map[error][]string{
		errSyntax:   {"", "-", "s", "1w", "1mo", "1,5s", "1.2.3s", "1 2s", "1h-5m", strings.Repeat("1s", 33)},
		errNoUnit:   {"30", "1.5", "1h30"},
		errPositive: {"0", "0s", "-5s", "0.1ns"},
		errTooLong:  {"106752d", "213504d", "99999999999999999999s", "106751d23h47m16.854775808s"},
	} {
		for _, text := range texts {
			if _, err := Parse(text); !errors.Is(err, want) {
				t.Errorf("Parse(%q): %v; want %v", text, err, want)
			}
		}
	}
}

func TestFormatIsShort(t *testing.T) {
	t.Parallel()
	for d, want := range map[time.Duration]string{
		0: "0s", 1500: "1us", 250400 * time.Microsecond: "250ms", 1560 * time.Millisecond: "1.5s",
		80 * time.Second: "1m20s", time.Hour + time.Second: "1h", 36*time.Hour + time.Minute: "1d12h",
		-30 * Day: "-30d", math.MinInt64: "-106751d23h",
	} {
		if got := Format(d); got != want {
			t.Errorf("Format(%v) = %q; want %q", d, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"250ms", "1d 12H", "30", "-1s", "106751d23h47m16.854775807s", "1.5d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := Parse(text)
		if err != nil {
			return
		}
		if std, err := time.ParseDuration(text); d <= 0 || err == nil && std != d {
			t.Fatalf("Parse(%q) = %v; the standard library says %v", text, d, std)
		}
		if back, err := Parse(Format(d)); err != nil || back > d || back < d/2 {
			t.Fatalf("%v is written %q, which reads as %v, %v", d, Format(d), back, err)
		}
	})
}
