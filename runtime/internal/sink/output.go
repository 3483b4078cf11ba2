package sink

import (
	"context"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/internal/sink/buffer"
)

// flushEvery is how many bytes may gather before a flush, where no Resolve brings one sooner.
const flushEvery = 256 << 10

// parcel is encoded events of one lane that must not be parted.
type parcel struct {
	to   address
	body []byte
	// alone asks for a message of its own.
	alone bool
	// change is the last change in it, or nil if it holds only control events.
	change *gateway.Change
	// group and attributes are the custom format's.
	group      []byte
	attributes []producers.Attribute
}

// output hands parcels to the producer. It knows no format and no transaction.
type output struct {
	producer producers.Producer
	// buffer is nil unless the producer is one, or holds back for one.
	buffer *buffer.Buffer
	// maxBody is what limit last returned. Behind a buffer it may have been assumed.
	maxBody int
	limit   func() int
	framing producers.Framing
	// squeezer is nil unless the sink compresses.
	squeezer *squeezer
	// uploader is nil unless the sink has overflow.
	uploader *uploader
	// passFullQueue keeps a flush from waiting for room. It is set for the little that Seal and the announcer add.
	passFullQueue bool
	unflushed     int

	// idSuffix is set where events have deduplication ids that any process would repeat.
	idSuffix string
	id       []byte
	hasher   convention.Hasher
}

// idSuffix keeps apart the ids of sinks that share a queue.
func idSuffix(pipeline *gateway.Pipeline, config *gateway.Sink) string {
	return "-" + strconv.FormatUint(xxhash.Sum64String(pipeline.Name+"\x00"+config.Name), 36)
}

// send copies a parcel into the producer's queue, where it may wait for a flush.
func (o *output) send(ctx context.Context, p *parcel) error {
	message := producers.Message{Lane: p.to.lane, Key: p.to.key, Body: p.body, Alone: p.alone, Group: p.group, Attributes: p.attributes}
	if change := p.change; change != nil {
		message.Table = change.Table
		// A replay must not be dropped as a copy of the change that it repeats.
		if o.idSuffix != "" && !change.Replay {
			o.id = append(o.appendName(o.id[:0], change), o.idSuffix...)
			message.ID = o.id
		}
	}
	labels := message.LabelBytes()
	if len(p.body)+labels > o.maxBody {
		o.maxBody = o.limit()
	}
	if labels > o.maxBody/2 {
		return labelsTooLarge(p, labels, o.maxBody/2)
	}
	// A reader would follow a body that poses as a pointer, to an object of the row's choosing.
	poses := p.group != nil && convention.ResemblesPointer(p.body)
	if poses && o.uploader == nil {
		return posesAsPointer(p)
	}
	if poses || len(p.body)+labels > o.maxBody {
		if message.Body, message.Verbatim = o.squeezer.squeeze(p.body), true; message.Body == nil {
			pointer, err := o.overflow(ctx, p, labels)
			if err != nil {
				return err
			}
			message.Body = pointer.Append(nil)
		}
	}
	o.unflushed += len(p.body) + labels
	if err := o.producer.Send(message); err != nil || o.unflushed < flushEvery {
		return err
	}
	return o.flush(ctx)
}

// appendName appends a name that a resend repeats. It holds the key's hash too,
// because a split that is read again may number its rows differently.
func (o *output) appendName(dst []byte, change *gateway.Change) []byte {
	return strconv.AppendUint(append(change.AppendID(dst), '-'), o.hasher.Hash(change.Table, change.KeyRow()), 36)
}

// overflow stores a parcel that no message can hold, and returns what takes its place.
func (o *output) overflow(ctx context.Context, p *parcel, labels int) (convention.Pointer, error) {
	if o.uploader == nil || p.change == nil {
		return convention.Pointer{}, tooLarge(p, o.maxBody-labels, o.squeezer)
	}
	// What came before need not wait for the upload.
	if err := o.producer.Flush(); err != nil {
		return convention.Pointer{}, err
	}
	return o.uploader.store(ctx, string(o.appendName(nil, p.change)), p)
}

// flush lets all that was sent leave. It blocks only while the queue is full.
func (o *output) flush(ctx context.Context) error {
	if o.unflushed == 0 {
		return nil
	}
	o.unflushed = 0
	if err := o.producer.Flush(); err != nil || o.passFullQueue {
		return err
	}
	return o.producer.Ready(ctx)
}

// drain keeps what comes later from leaving until all that was sent is stored, with no copy still on its way.
func (o *output) drain(ctx context.Context) error {
	o.unflushed = 0
	if err := o.producer.Flush(); err != nil {
		return err
	}
	if o.buffer != nil {
		return o.buffer.Barrier(ctx)
	}
	return o.producer.Mark()(ctx)
}
