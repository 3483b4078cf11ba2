package declare

import (
	"errors"

	"github.com/sluice/sluice/gateway"
)

// Conflict is a broken rule that binds a file and a declaration built in Go
// alike. Each gets it in its own words.
type Conflict struct {
	// Summary and Advice are shown at the Attribute's place in a file.
	Attribute, Summary, Advice string
	// Cause and Fix speak of Go's fields.
	Cause, Fix string
}

// FirstProblem returns the first conflict as a Problem, or nil if there is none.
func FirstProblem(conflicts []Conflict) error {
	if len(conflicts) == 0 {
		return nil
	}
	return &gateway.Problem{Err: errors.New(conflicts[0].Cause), Fix: conflicts[0].Fix}
}
