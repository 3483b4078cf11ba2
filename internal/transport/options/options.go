// Package options fills in a producer's options, so that transports need no checks for nil.
package options

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/producers"
)

// Complete returns o with at least one lane, a guard and every observer function.
func Complete(o producers.Options) producers.Options {
	o.Lanes = max(o.Lanes, 1)
	if o.Guard == nil {
		o.Guard = func() error { return nil }
	}
	see := &o.Observer
	if see.Queued == nil {
		see.Queued = func(int) {}
	}
	if see.Stored == nil {
		see.Stored = func(int, int) {}
	}
	if see.Retried == nil {
		see.Retried = func(int, error) {}
	}
	if see.Failing == nil {
		see.Failing = func(error) {}
	}
	if see.Hot == nil {
		see.Hot = func(*gateway.Table, int) {}
	}
	if see.Stopped == nil {
		see.Stopped = func(error) {}
	}
	return o
}
