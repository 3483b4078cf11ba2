package sink

import (
	"strconv"

	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/format/kpl"
	"github.com/sluice/sluice/producers"
)

// aggregator makes each message a record in a KPL aggregate. It lies below a buffer,
// whose plain bodies can so outlast a change of packing.
type aggregator struct {
	producers.Producer
	own producers.Framing
	// keys has each lane's.
	keys         []kpl.Keys
	record, part []byte
}

// leavingRoomForAggregate returns a framing whose messages still fit once an aggregator has wrapped them.
func leavingRoomForAggregate(own producers.Framing) producers.Framing {
	return producers.Framing{Frame: own.Frame, Overhead: own.Overhead + kpl.Overhead, Binary: true}
}

func newAggregator(destination producers.Destination, options producers.Options) producers.Producer {
	a, lanes := &aggregator{own: options.Framing}, max(options.Lanes, 1)
	for lane := range lanes {
		a.keys = append(a.keys, kpl.NewKeys(strconv.Itoa(lane), convention.HashKey(lane, lanes).String()))
	}
	options.Framing = producers.Framing{Frame: kpl.Frame, Overhead: kpl.FrameOverhead, Binary: true}
	a.Producer = destination.NewProducer(options)
	return a
}

func (a *aggregator) Send(m producers.Message) error {
	if m.Verbatim {
		return a.Producer.Send(m)
	}
	if a.own.Frame != nil {
		a.record = a.own.Frame(a.record[:0], m.Body)
		m.Body = a.record
	}
	a.part = a.keys[m.Lane].AppendPart(a.part[:0], m.Body)
	m.Body = a.part
	return a.Producer.Send(m)
}
