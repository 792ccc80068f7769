package webhook

import (
	"sync"
	"time"
)

// leastMemory is longer than a dial and a handshake, so that a note outlasts the
// connection for which it was made.
const leastMemory = time.Minute

// protocols remembers what each receiver speaks, unless it simply agrees to HTTP/1.1.
// That saves the handshakes which finding out takes.
type protocols struct {
	mu        sync.RWMutex
	byAddress map[string]protocolNote
}

type protocolNote struct {
	name  string
	since time.Time
}

// of is empty for an address with no note.
func (p *protocols) of(address string) string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.byAddress[address].name
}

func (p *protocols) note(address, name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byAddress[address].name == name {
		return
	}
	if p.byAddress == nil {
		p.byAddress = map[string]protocolNote{}
	}
	for other := range p.byAddress {
		if len(p.byAddress) < maxCached {
			break
		}
		delete(p.byAddress, other)
	}
	p.byAddress[address] = protocolNote{name, time.Now()}
}

// distrust makes a later connection find out again, since a receiver that fails may have been replaced.
func (p *protocols) distrust(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.byAddress[address].since) > leastMemory {
		delete(p.byAddress, address)
	}
}
