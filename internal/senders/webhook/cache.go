package webhook

import "sync"

const maxCached = 1 << 14

// cache remembers parsed text. It starts afresh when full, which costs only
// some parsing and keeps removed endpoints from piling up.
type cache[T any] struct {
	mu     sync.RWMutex
	parsed map[string]T
}

func (c *cache[T]) get(text string, parse func(string) (T, error)) (T, error) {
	c.mu.RLock()
	value, ok := c.parsed[text]
	c.mu.RUnlock()
	if ok {
		return value, nil
	}
	value, err := parse(text)
	if err != nil {
		return value, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parsed == nil || len(c.parsed) >= maxCached {
		c.parsed = make(map[string]T)
	}
	c.parsed[text] = value
	return value, nil
}
