// Package transport says how an attempt to store something can end. Whatever is
// not known to be stored or refused is Unknown, which is therefore the zero value.
package transport

import "time"

// Status is how one attempt ended for one message.
type Status uint8

// The statuses.
const (
	// Unknown means that no answer came: the message may be stored, now or a little later.
	Unknown Status = iota
	Stored
	// Refused means that this attempt will not land, and another may succeed.
	Refused
	// Fatal means that trying again is useless or forbidden.
	Fatal
)

// Delivery is how an attempt ended: a status and, unless that is Stored, its cause.
type Delivery struct {
	Status Status
	Err    error
	// Throttled says that it was Refused for its rate.
	Throttled bool
}

// FailingAfter is how long nothing must have been stored for a sink to count as failing.
const FailingAfter = 5 * time.Second
