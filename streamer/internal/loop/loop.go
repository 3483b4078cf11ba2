// Package loop is how a leader's parts wait, and work side by side.
//
// One goroutine, the loop, owns every part's data. Whatever waits on a server
// runs beside it, and hands its result to the loop as an event. The parts start
// no goroutine and read no clock of their own, so a test can run them in an
// order that it chooses.
package loop

import "time"

// Forever is the limit of a Wait that only its signal ends.
const Forever time.Duration = -1

// Loop lasts for one term. Once that has ended, no call blocks.
type Loop interface {
	Now() time.Time
	// Go runs work beside the loop. An error ends the term.
	Go(work func() error)
	// Post is called beside the loop, and returns once the loop has taken the
	// event. An error of the event ends the term.
	Post(event func() error)
	// Wait blocks its caller until signal, which may be nil, yields, or until the
	// limit has passed. It handles no event, and fails only if the term has ended.
	Wait(signal <-chan struct{}, limit time.Duration) error
}

// Background runs work beside the loop, and then the event that it returns on the loop.
func Background(l Loop, work func() (event func() error)) {
	l.Go(func() error {
		l.Post(work())
		return nil
	})
}

// Signal wakes one waiter. Calls of Send that come before it wakes count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
