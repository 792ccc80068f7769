package dev

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

const eventsPerSecond = 20

// narrator prints whole lines from many goroutines.
type narrator struct {
	print func(line string)

	mu sync.Mutex
	// events counts those of the second that began with the first of them.
	events int
}

// say prints fixed text, which may have several lines.
func (n *narrator) say(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		n.print(line)
	}
}

func (n *narrator) Write(text []byte) (int, error) {
	n.say("%s", strings.TrimSpace(string(text)))
	return len(text), nil
}

// event prints what a fake received. A bulk insert is summed up, since a
// terminal is slower than the dispatcher.
func (n *narrator) event(destination, key, what string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.events++; n.events == 1 {
		time.AfterFunc(time.Second, n.sumUp)
	}
	if n.events <= eventsPerSecond {
		n.print(fmt.Sprintf("  %-8s %s: %s", destination, key, what))
	}
}

func (n *narrator) sumUp() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.events > eventsPerSecond {
		n.print(fmt.Sprintf("  ... and %d more", n.events-eventsPerSecond))
	}
	n.events = 0
}

// plural is a count with its noun.
func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
