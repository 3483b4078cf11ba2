package sink_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/internal/sink"
	"github.com/sluice/sluice/test/testbed"
)

// feed returns a function that writes one row of about 200 bytes, 100 to a transaction, and allocates nothing itself.
func feed(r *rig) func() {
	change, id, ctx := r.next(gateway.OpCreate, row(0, strings.Repeat("x", 190))), int64(0), r.Context()
	return func() {
		id++
		change.Position.Index++
		change.After[0].Data = strconv.AppendInt(change.After[0].Data[:0], id, 10)
		r.must(r.sink.Write(ctx, change))
		if id%100 == 0 {
			r.must(r.sink.Resolve(ctx, gateway.Between(1, change.Position.Place, 0)))
			change.Position.Place++
			r.position.Place++
		}
	}
}

func TestLocalSinksAllocateNothingPerEvent(t *testing.T) {
	for _, mode := range []gateway.Mode{gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent} {
		r := newRig(t, gateway.Sink{Type: "stdout", Mode: mode})
		r.env.Stdout = io.Discard
		write := feed(r.start(sink.Options{}))
		const rows = 10_000
		if got := testing.AllocsPerRun(2, func() {
			for range rows {
				write()
			}
		}); got > rows/200 {
			t.Errorf("%s: %v allocations for %d rows", mode, got, rows)
		}
	}
}

// distant is a client whose server is far away.
type distant struct {
	client *http.Client
	delay  time.Duration
}

func (d distant) Do(request *http.Request) (*http.Response, error) {
	time.Sleep(d.delay)
	return d.client.Do(request)
}

func BenchmarkSink(b *testing.B) {
	for _, kind := range []string{"file", "kinesis", "sqs"} {
		for _, config := range []gateway.Sink{
			{Mode: gateway.LowLatency, Packing: gateway.PackNone}, {Mode: gateway.LowLatency, Packing: gateway.PackBatch},
			{Mode: gateway.DDLConsistent, Packing: gateway.PackBatch}, {Mode: gateway.TxnConsistent, Packing: gateway.PackBatch},
		} {
			for _, delay := range []time.Duration{0, 20 * time.Millisecond} {
				if config.Type = kind; delay > 0 && (kind == "file" || config.Mode != gateway.LowLatency) {
					continue
				}
				b.Run(fmt.Sprint(kind, "/", config.Mode, "/", config.Packing, "/", delay), func(b *testing.B) {
					r := newRig(b, config)
					r.cloud.AcknowledgeOnly(true)
					r.env.AWS = func(context.Context) (aws.Config, error) {
						config := testbed.AWSConfig(r.cloud.URL)
						config.HTTPClient = distant{&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}, delay}
						return config, nil
					}
					write := feed(r.start(sink.Options{}))
					b.ReportAllocs()
					b.ResetTimer()
					for range b.N {
						write()
					}
					r.drain()
				})
			}
		}
	}
}
