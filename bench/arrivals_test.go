package main

import (
	"math"
	"slices"
	"testing"
	"time"
)

func TestARoundGivesEveryContenderTheSameArrivals(t *testing.T) {
	in := func(round int) []time.Duration { return arrivals((&lab{round: round}).random(), 200, time.Second) }
	first, again, next := in(0), in(0), in(1)
	if !slices.Equal(first, again) {
		t.Error("one round gave two schedules")
	}
	if slices.Equal(first, next) {
		t.Error("two rounds gave one schedule")
	}
}

func TestGapsBetweenArrivalsAreExponential(t *testing.T) {
	const perSecond, mean = 200, time.Second / 200
	times := arrivals(new(lab).random(), perSecond, 100*time.Second)
	if len(times) != 100*perSecond {
		t.Fatalf("%d arrivals, want %d", len(times), 100*perSecond)
	}
	for _, means := range []float64{0.2, 1, 3} {
		longer := 0
		for i := 1; i < len(times); i++ {
			if float64(times[i]-times[i-1]) > means*float64(mean) {
				longer++
			}
		}
		if got, want := float64(longer)/float64(len(times)), math.Exp(-means); math.Abs(got-want) > 0.01 {
			t.Errorf("%.3f of the gaps are over %g times the mean, want %.3f", got, means, want)
		}
	}
}
