package sinks

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/format/mode"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/producers"
)

// output does what an encoder says. It knows no format and no transaction.
type output struct {
	sink     *Sink
	producer producers.Producer
	framing  producers.Framing
	maxBody  int
	// hurried lets a write pass a full queue. It is set for the little that Seal and the announcer add.
	hurried bool

	// idSuffix is set where events have deduplication ids that any process would repeat.
	idSuffix string
	id       []byte
	hasher   convention.Hasher
}

// idSuffix keeps apart the ids of sinks that share a queue.
func idSuffix(pipeline *gateway.Pipeline, config gateway.Sink) string {
	return "-" + strconv.FormatUint(xxhash.Sum64String(pipeline.Name+"\x00"+config.Name), 36)
}

func (o *output) Take(ctx context.Context, piece *mode.Piece) error {
	message := producers.Message{Lane: piece.Lane, Key: piece.Key, Body: piece.Body, Alone: piece.Alone}
	if change := piece.Change; change != nil {
		message.Table = change.Table
		// A replay must not be dropped as a copy of the change that it repeats.
		if o.idSuffix != "" && !change.Replay {
			o.id = append(o.appendName(o.id[:0], change), o.idSuffix...)
			message.ID = o.id
		}
	}
	if len(piece.Body) > o.maxBody {
		pointer, err := o.overflow(ctx, piece)
		if err != nil {
			return err
		}
		message.Body, message.Verbatim = pointer.Append(nil), true
	}
	return o.producer.Send(message)
}

// appendName appends a name that a resend repeats. It holds the key's hash too,
// because a split that is read again may number its rows differently.
func (o *output) appendName(dst []byte, change *gateway.Change) []byte {
	return strconv.AppendUint(append(change.AppendID(dst), '-'), o.hasher.Hash(change.Table, change.KeyRow()), 36)
}

func (o *output) Write(ctx context.Context) error {
	if err := o.producer.Flush(); err != nil || o.hurried {
		return err
	}
	return o.producer.Ready(ctx)
}

func (o *output) WriteAndWait(ctx context.Context) error {
	if err := o.producer.Flush(); err != nil {
		return err
	}
	return o.producer.Mark()(ctx)
}

// overflow stores a piece that no message can hold in S3.
func (o *output) overflow(ctx context.Context, piece *mode.Piece) (convention.Pointer, error) {
	target, change := o.sink.target, piece.Change
	if target.overflow == nil || change == nil {
		return convention.Pointer{}, tooLarge(piece, o.maxBody)
	}
	// What came before need not wait for the upload.
	if err := o.producer.Flush(); err != nil {
		return convention.Pointer{}, err
	}
	body := piece.Body
	if o.framing.Frame != nil {
		body = o.framing.Frame(make([]byte, 0, len(body)+o.framing.Overhead), body)
	}
	name := fmt.Sprintf("%s/%s/%s-%d", target.pipeline.Name, target.config.Name, o.appendName(nil, change), piece.Lane)
	if change.Replay {
		name += "-replay"
	}
	pointer := convention.Pointer{Lane: piece.Lane, ID: string(change.AppendID(nil)), URL: target.overflow.URL(name), Size: len(body)}
	return pointer, o.upload(ctx, name, body)
}

func (o *output) upload(ctx context.Context, name string, body []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.sink.ctx, cancel)()
	see, began := o.sink.target.meter.observer(), time.Now()
	defer see.Failing(nil)
	for failures := 1; ; failures++ {
		delivery := o.sink.target.overflow.Put(ctx, o.sink.checkGuard, name, body)
		if delivery.Status == transport.Stored || delivery.Status == transport.Fatal {
			return delivery.Err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if see.Retried(1, delivery.Err); time.Since(began) >= transport.FailingAfter {
			see.Failing(delivery.Err)
		}
		if err := backoff.Sleep(ctx, backoff.Delay(failures)); err != nil {
			return err
		}
	}
}

func tooLarge(piece *mode.Piece, limit int) error {
	what, fix := "a control event", "raise the destination's limit on the size of a message"
	if change := piece.Change; change != nil {
		what = fmt.Sprintf("an event of table %s (%s)", change.Table.TableName, describeKey(change))
		fix = `set overflow = "s3://bucket/prefix" on the sink, or leave the large column out with exclude_columns; then start Sluice again, without a reset`
	}
	return &gateway.Problem{Err: fmt.Errorf("%s is too large: it has %d bytes, and a message holds %d", what, len(piece.Body), limit), Fix: fix}
}

func describeKey(change *gateway.Change) string {
	row := change.KeyRow()
	if row == nil || len(change.Table.Key) == 0 {
		return "no key, position " + change.Position.String()
	}
	var parts []string
	for _, i := range change.Table.Key {
		column, data := change.Table.Columns[i], row[i].Data
		verb := "%s=%.100q"
		if column.Kind == gateway.KindInt || column.Kind == gateway.KindUint {
			verb = "%s=%s"
		} else if !utf8.Valid(data) {
			verb = "%s=0x%.100x"
		}
		parts = append(parts, fmt.Sprintf(verb, column.Name, data))
	}
	return "key " + strings.Join(parts, ", ")
}
