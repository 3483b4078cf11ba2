package checkpoint

import (
	"bytes"
	"time"

	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
)

// deliveryInterval is how often the sinks are asked while nothing else is written, as when one of them holds the loop.
const deliveryInterval = time.Second

// delivery is one sink's record.
type delivery struct {
	sink   wiring.Sink
	record string
	stored []byte
}

func newDelivery(name string, sink wiring.Sink, book *ledger.Book) *delivery {
	d := &delivery{sink: sink, record: ledger.DeliveryRecord(name)}
	if stored := book.Deliveries[name]; stored != nil {
		d.stored = ledger.Encode(stored)
	}
	return d
}

// addTo has a write list what the sink's buffer holds now, which covers all that its checkpoint counts on.
// Durable may be nil.
func (d *delivery) addTo(records map[string][]byte) (durable func()) {
	var data []byte
	record, durable := d.sink.Delivery()
	if record != nil {
		data = ledger.Encode(record)
	}
	if !bytes.Equal(data, d.stored) {
		d.stored, records[d.record] = data, data
	}
	return durable
}
