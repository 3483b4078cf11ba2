package sink

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/bucket"
	"github.com/sluice/sluice/producers"
)

// uploader stores in S3 the parcels that no message can hold.
type uploader struct {
	bucket *bucket.Bucket
	// folder is the pipeline's and the sink's part of an object's name.
	folder  string
	framing producers.Framing
	meter   *meter
	life    *life
}

// store uploads a parcel under the name of its event, and returns its pointer.
func (u *uploader) store(ctx context.Context, event string, p *parcel) (convention.Pointer, error) {
	body := p.body
	if u.framing.Frame != nil {
		body = u.framing.Frame(make([]byte, 0, len(body)+u.framing.Overhead), body)
	}
	name := fmt.Sprintf("%s/%s-%d", u.folder, event, p.to.lane)
	if p.change.Replay {
		name += "-replay"
	}
	pointer := convention.Pointer{Lane: p.to.lane, ID: string(p.change.AppendID(nil)), URL: u.bucket.URL(name), Size: len(body)}
	return pointer, u.put(ctx, name, body)
}

// put tries until the object is stored, or trying is useless.
func (u *uploader) put(ctx context.Context, name string, body []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(u.life.ctx, cancel)()
	see, began := u.meter.observer(), time.Now()
	defer see.Failing(nil)
	for failures := 1; ; failures++ {
		delivery := u.bucket.Put(ctx, u.life.checkGuard, name, body)
		if delivery.Status == transport.Stored || delivery.Status == transport.Fatal {
			return delivery.Err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		see.Retried(1, delivery.Err)
		if time.Since(began) >= transport.FailingAfter {
			see.Failing(delivery.Err)
		}
		if err := backoff.Sleep(ctx, backoff.Delay(failures)); err != nil {
			return err
		}
	}
}

func tooLarge(p *parcel, limit int, s *squeezer) error {
	what, fix := "a control event", "raise the destination's limit on the size of a message"
	if change := p.change; change != nil {
		what = fmt.Sprintf("an event of table %s (%s)", change.Table.TableName, shape.DescribeKey(change))
		fix = `set overflow = "s3://bucket/prefix" on the sink, or leave the large column out with exclude_columns; then start Sluice again, without a reset`
	}
	holds := fmt.Sprintf("a message holds %d", limit)
	switch {
	case s == nil:
	case len(p.body) > s.most():
		holds = fmt.Sprintf("readers expand a compressed message to at most %d", s.most())
		if s.limits().MessageBytes == 0 {
			fix = "remove compression, or leave the large column out with exclude_columns; then start Sluice again, without a reset"
		}
	default:
		limits := s.limits()
		if holds = fmt.Sprintf("does not compress into a message of %d", limits.MessageBytes); limits.Text {
			holds += ", where base64 makes a frame a third larger"
		}
	}
	return &gateway.Problem{Err: fmt.Errorf("%s is too large: it has %d bytes, and %s", what, len(p.body), holds), Fix: fix}
}

func labelsTooLarge(p *parcel, size, limit int) error {
	return &gateway.Problem{
		Err: fmt.Errorf("the attributes of an event of table %s (%s) have %d bytes, and may have %d", p.change.Table.TableName, shape.DescribeKey(p.change), size, limit),
		Fix: "put the large value in the body; then start Sluice again, without a reset",
	}
}

func posesAsPointer(p *parcel) error {
	return &gateway.Problem{
		Err: fmt.Errorf("the body of an event of table %s (%s) starts like an overflow pointer, which readers would follow", p.change.Table.TableName, shape.DescribeKey(p.change)),
		Fix: "on Kinesis or SQS set overflow, which carries such a body; or wrap it, as body = { data = row.payload } does; then start Sluice again, without a reset",
	}
}
