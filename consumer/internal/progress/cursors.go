// Package progress keeps what a later reader goes on from: the cursors, and the spool of a queue.
package progress

import "github.com/sluice/sluice/internal/destination"

// Cursors follows how far each partition can be skipped by a later reader:
// up to its oldest message that is still held.
type Cursors struct {
	// At maps partitions to cursors.
	At      map[string]string
	waiting map[string][]*destination.Message
}

// NewCursors starts from stored cursors, which it then modifies.
func NewCursors(at map[string]string) *Cursors {
	return &Cursors{At: at, waiting: map[string][]*destination.Message{}}
}

// Add notes a message that was read.
func (c *Cursors) Add(m *destination.Message) {
	if m.Partition != "" {
		c.waiting[m.Partition] = append(c.waiting[m.Partition], m)
	}
}

// Advance moves each cursor past the messages that are no longer held.
func (c *Cursors) Advance() {
	for partition, waiting := range c.waiting {
		passed := 0
		for passed < len(waiting) && waiting[passed].Held == 0 {
			passed++
		}
		if passed > 0 {
			c.At[partition] = waiting[passed-1].After()
		}
		clear(waiting[:passed])
		if c.waiting[partition] = waiting[passed:]; passed == len(waiting) {
			delete(c.waiting, partition)
		}
	}
}
