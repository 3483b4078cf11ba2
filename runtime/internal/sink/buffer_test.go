package sink_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/runtime/internal/sink"
	"github.com/sluice/sluice/runtime/internal/sink/buffer"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

func (b *buffered) calls(action string) int {
	return len(slices.DeleteFunc(slices.Clone(b.cloud.Calls()), func(c fakeaws.Call) bool { return c.Action != action }))
}

// wantWaiting fails if a wait has ended.
func (b *buffered) wantWaiting(stored func(context.Context) error, why string) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.Context(), 10*time.Millisecond)
	defer cancel()
	if err := stored(ctx); !errors.Is(err, context.DeadlineExceeded) {
		b.Fatalf("a mark returned %v although %s", err, why)
	}
}

func TestAHealthySinkWritesNoSegment(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3})
	b.env.Pace = buffer.Usual
	b.env.Pace.Patience, b.env.Pace.BarrierPatience = time.Hour, time.Hour
	b.lead().versions(1, 20)
	b.write(gateway.OpTruncate, nil)
	if got := len(b.stream.Records()); got != 60+b.config.Lanes || b.sink.Backlog().Behind || b.opening.Delivery != nil || b.calls("PutObject") > 0 {
		t.Errorf("got %d records, the backlog %+v and %d segments", got, b.sink.Backlog(), b.calls("PutObject"))
	}
}

func TestASegmentCountsOnlyOnceItIsDurable(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3})
	b.cloud.SetFaults(throttled)
	arrived, release := make(chan struct{}, 1), make(chan struct{})
	b.cloud.OnRequest(func(r *fakeaws.Request) {
		if r.Action == "PutObject" {
			select {
			case arrived <- struct{}{}:
			default:
			}
			select {
			case <-release:
			case <-r.Context.Done():
			}
		}
	})
	b.lead().update(0, "1")
	b.commit()
	stored, done := b.seal(), make(chan error, 1)
	go func() { done <- stored(b.patient()) }()
	<-arrived
	b.wantWaiting(stored, "its segment is on its way")
	if record, _ := b.sink.Delivery(); record != nil && record.Segments != nil || !b.sink.Backlog().Behind {
		t.Fatalf("got the record %+v and the backlog %+v", record, b.sink.Backlog())
	}
	close(release)
	b.must(<-done)
	if b.save(); b.opening.Delivery.Bytes == 0 || b.opening.Delivery.Since.IsZero() || b.opening.Delivery.Bytes != b.sink.Backlog().Bytes {
		t.Errorf("got the record %+v and the backlog %+v", b.opening.Delivery, b.sink.Backlog())
	}
}

func TestSegmentsAreDeletedOnlyOnceTheStateHasDroppedThem(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, b *buffered) {
		b.cloud.SetFaults(throttled)
		b.lead().versions(1, 4)
		b.cloud.SetFaults(fakeaws.Faults{})
		testbed.Eventually(t, "the buffer to drain", func() bool { return !b.sink.Backlog().Behind })
		if got := len(b.stream.Records()); got != 12 {
			t.Errorf("got %d records, want each of 12 once", got)
		}
		b.sink.Delivery()
		if b.sink.Close(); len(b.segments()) != 4 {
			t.Fatalf("of 4 segments that the state lists, %q are left", b.segments())
		}
		b.lead().finish()
	})
}

func TestANewLeaderSendsNothingBeforeItsStart(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3})
	b.cloud.SetFaults(throttled)
	b.lead().versions(1, 2)
	b.crash()
	b.open().save()()
	b.update(0, "3")
	b.wantWaiting(b.seal(), "the sink has not started")
	if b.calls("GetObject") > 0 || !b.sink.Backlog().Behind || b.opening.Delivery.Bytes == 0 {
		t.Errorf("got %d reads and the record %+v", b.calls("GetObject"), b.opening.Delivery)
	}
}

func TestADeposedLeaderAndNeighboursLeaveSegmentsAlone(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3})
	neighbours := []string{"shared/shop/out/another-0-0", "shared/shop/out2/owner-0-0", "shared/shop2/out/owner-0-0"}
	for _, key := range neighbours {
		b.cloud.PutObject("spool", key, []byte("theirs"))
	}
	b.cloud.SetFaults(throttled)
	b.lead().versions(1, 2)

	// The old leader has not noticed yet, and writes at the offsets that its successor does.
	old := &rig{TB: t, sink: b.sink, position: b.position}
	b.lead().versions(3, 4)
	old.update(0, "99")
	old.drain()
	_, durable := old.sink.Delivery()
	durable()
	old.sink.Close()

	b.crash()
	b.cloud.SetFaults(fakeaws.Faults{})
	b.lead().finish()
	b.expectVersionsFirst(4)
	if left := b.cloud.Objects("spool"); len(left) != len(neighbours) {
		t.Errorf("%d objects are left, want the neighbours' %d", len(left), len(neighbours))
	}
}

func TestALeaderWhoseClockIsBehindKeepsItsOwnSegments(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3})
	b.cloud.SetFaults(throttled)
	b.lead().versions(1, 1)
	b.crash()
	b.opening.Delivery.Segments.Terms[0].Value += uint64(time.Hour)
	b.lead().versions(2, 2)
	if terms := b.opening.Delivery.Segments.Terms; len(terms) != 2 || terms[1].Value <= terms[0].Value {
		t.Errorf("the terms %v do not rise, so a sweep would take the later one's segments", terms)
	}
}

// expectVersionsFirst is expectVersions for three keys, where a resend may go back further.
func (b *buffered) expectVersionsFirst(last int) {
	b.Helper()
	for key := range 3 {
		var got, want []string
		for _, e := range b.events(format.Row) {
			if note := e.After["note"].(string); fmt.Sprint(e.After["id"]) == fmt.Sprint(key) && !slices.Contains(got, note) {
				got = append(got, note)
			}
		}
		for version := 1; version <= last; version++ {
			want = append(want, padded(version, 100))
		}
		if !slices.Equal(got, want) {
			b.Fatalf("key %d got the versions %q, want 1 to %d", key, strings.Fields(strings.Join(got, " ")), last)
		}
	}
}

func TestAMissingStreamStopsTheSinkAloneUntilItIsMade(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, b *buffered) {
		b.lead().cloud.DeleteStream("changes")
		b.versions(1, 2)
		b.awaitStopped("ResourceNotFoundException", "create-stream")
		b.crash()
		b.lead().versions(3, 4)
		b.awaitStopped("ResourceNotFoundException")
		_, err := b.target.Side(t.Context(), nil)
		b.expectProblem(err, "sink out", "create-stream")

		b.stream = b.cloud.CreateStream("changes", 2)
		b.finish()
		b.expectVersions(3, 4)
		b.must(b.target.Failing())
	})
}

func TestAMessageThatAlwaysFailsDoesNotRepeatThoseBeforeItForEver(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3, Lanes: 1, Mode: gateway.DDLConsistent})
	b.env.Pace.SegmentBytes = 1 << 20
	var refusals, firsts atomic.Int64
	b.cloud.OnRequest(func(r *fakeaws.Request) {
		for _, entry := range r.Entries {
			if bytes.Contains(entry.Body, []byte("poison")) {
				r.Code = "ValidationException"
				refusals.Add(1)
			} else if bytes.Contains(entry.Body, []byte("harmless")) {
				firsts.Add(1)
			}
		}
	})
	b.open().update(0, "harmless")
	b.commit()
	b.update(0, "poison")
	b.commit()
	b.sink.Start()
	b.checkpoint()
	testbed.Eventually(t, "six tries", func() bool { return refusals.Load() >= 6 })
	if firsts.Load() > 2 {
		t.Errorf("the message before it was sent %d times", firsts.Load())
	}
}

func TestAMissingOrDamagedSegmentStopsTheSinkUntilItIsBack(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, b *buffered) {
		b.cloud.SetFaults(throttled)
		b.lead().versions(1, 3)
		b.crash()
		b.cloud.SetFaults(fakeaws.Faults{})
		names := b.segments()
		third := b.swap(names[2], nil)
		b.swap(names[2], third)
		second := b.swap(names[1], nil)
		b.lead().awaitStopped("is missing", names[1], "put it back", "/shop/out/owner-*", "--sink out")
		b.versions(4, 4)

		flipped := bytes.Clone(second)
		flipped[len(flipped)-40] ^= 1
		for _, damaged := range [][]byte{flipped, second[:len(second)/2], third, {}} {
			b.crash()
			b.swap(names[1], damaged)
			b.lead().awaitStopped("is damaged", names[1])
		}
		testbed.Eventually(t, "the first segment", func() bool { return len(b.stream.Records()) >= 3 })
		b.expectVersionsFirst(1)
		b.swap(names[1], second)
		b.finish()
		b.expectVersionsFirst(4)
	})
}

func TestABufferOfOtherRulesIsNotSent(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3})
	b.opening.Exposed = func(earlier []ledger.Rule) string {
		if len(earlier) < len(b.opening.Rules) {
			return `column "note" of public.orders`
		}
		return ""
	}
	b.cloud.SetFaults(throttled)
	b.lead().versions(1, 2)
	b.crash()
	b.opening.Rules = []ledger.Rule{{Table: "public.orders", Exclude: []string{"note"}}}
	for version := 3; version <= 4; version++ { // a further start changes nothing
		b.lead().awaitStopped(`column "note" of public.orders`, "put the earlier table blocks back", "--sink out")
		b.versions(version, version)
		b.crash()
	}
	if b.calls("GetObject") > 0 {
		t.Fatal("a barred segment was read")
	}
	b.cloud.SetFaults(fakeaws.Faults{})
	b.opening.Rules = nil
	b.lead().finish()
	b.expectVersionsFirst(4)
}

func TestABufferThatTakesNoMoreSlowsTheReaderAndLosesNothing(t *testing.T) {
	t.Parallel()
	for cause, obstruct := range map[string]func(*buffered){
		"at its limit":    func(b *buffered) { b.config.BufferLimit = 20 << 10 },
		"buffer bucket":   func(b *buffered) { b.config.Buffer = "s3://gone" },
		"not a directory": func(b *buffered) { b.config.Buffer = b.config.Path; b.must(os.WriteFile(b.config.Path, nil, 0o600)) },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3, Packing: gateway.PackBatch})
			obstruct(b)
			b.cloud.SetFaults(throttled)
			b.lead()
			const versions = 300
			var written atomic.Int64
			done := make(chan error, 1)
			go func() {
				var err error
				for version := 1; version <= versions && err == nil; version++ {
					err = errors.Join(b.sink.Write(t.Context(), b.next(gateway.OpUpdate, row(0, padded(version, 1000)))), b.sink.Resolve(t.Context(), b.boundary()))
					b.transaction = nil
					written.Add(1)
				}
				done <- err
			}()
			testbed.Eventually(t, "the cause to show", func() bool {
				record, _ := b.sink.Delivery()
				return record != nil && strings.Contains(record.Error, cause)
			})
			retries := b.target.Stats().Retries
			testbed.Eventually(t, "more tries", func() bool { return b.target.Stats().Retries > retries+1 })
			if held := b.sink.Backlog().Bytes; written.Load() > 60 || held > b.config.BufferLimit {
				t.Errorf("%d transactions were taken, and the buffer holds %d bytes", written.Load(), held)
			}
			b.cloud.SetFaults(fakeaws.Faults{})
			b.must(<-done)
			b.finish()
			b.expectVersions(1, versions)
		})
	}
}

func TestARunWithAnEndFailsIfNeitherSinkNorBufferTakesAnything(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: "s3://gone"})
	b.opening.UntilCaughtUp = true
	b.cloud.DeleteStream("changes")
	b.lead().update(0, "1")
	b.commit()
	b.expectProblem(b.seal()(b.patient()), "sink out", "create-stream", "aws s3 mb")
}

func TestABarrierDoesNotWaitForASinkThatIsDown(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3, Lanes: 2})
	b.cloud.SetFaults(throttled)
	b.lead().must(b.sink.Write(b.patient(), b.next(gateway.OpTruncate, nil)))
	if !b.sink.Backlog().Behind {
		t.Error("rows from the side could overtake the barrier")
	}
}

func TestAStuckAttemptPutsItsSinkBehind(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3}).lead()
	plain := start(t, gateway.Sink{Type: "kinesis"})
	b.cloud.SetFaults(throttled)
	plain.cloud.SetFaults(throttled)
	side, err := b.target.Side(t.Context(), nil)
	b.must(err)
	defer side.Close()
	b.must(errors.Join(side.Write(t.Context(), b.next(gateway.OpRead, row(0, "1"))), side.Resolve(t.Context(), b.boundary())))
	plain.update(0, "1")
	plain.commit()

	testbed.Eventually(t, "the sink to be behind", func() bool { return b.sink.Backlog().Behind && b.sink.Backlog().Failing })
	testbed.Eventually(t, "a sink without a buffer to tell its cause", func() bool {
		record, _ := plain.sink.Delivery()
		return record != nil && !record.Stopped && strings.Contains(record.Error, "Rate exceeded")
	})
	side.Close()
	b.cloud.SetFaults(fakeaws.Faults{})
	b.versions(1, 1)
	b.finish()
}

// It is not parallel, since it weighs the heap.
func TestMemoryAndTheRecordDoNotGrowWithTheBuffer(t *testing.T) {
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inFolder})
	b.env.Pace = buffer.Usual
	b.env.Pace.SegmentBytes = 1 << 20
	b.cloud.DeleteStream("changes")
	b.lead()
	grow := func(megabytes int) (heap uint64, record int) {
		for range megabytes * 10 {
			b.update(0, padded(1, 100<<10))
			b.commit()
		}
		b.checkpoint()
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc, len(ledger.Encode(b.opening.Delivery))
	}
	heap, record := grow(5)
	if heapAfter, recordAfter := grow(40); heapAfter > heap+10<<20 || recordAfter > record+30 || len(b.segments()) < 40 {
		t.Errorf("with %d segments the heap went from %d to %d bytes, and the record from %d to %d", len(b.segments()), heap, heapAfter, record, recordAfter)
	}
}

func TestCheckTriesTheBuffer(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, b *buffered) {
		check := func() gateway.Finding {
			findings := sink.Check(t.Context(), b.pipeline, *b.config, b.env)
			return findings[len(findings)-1]
		}
		got := check()
		left, _ := os.ReadDir(b.config.Buffer)
		if got.Level != gateway.OK || !strings.Contains(got.Message, "buffer") || len(b.cloud.Objects("spool"))+len(left) > 0 {
			t.Errorf("got %+v, or something was left behind", got)
		}
		if b.config.Buffer != inS3 {
			b.config.Buffer = os.DevNull
			if got := check(); got.Level != gateway.Failure || !strings.Contains(got.Fix, "set buffer to a folder") {
				t.Errorf("got %+v", got)
			}
			return
		}
		for _, action := range []string{"PutObject", "GetObject", "ListObjectsV2", "DeleteObject"} {
			b.cloud.SetFaults(fakeaws.Faults{Actions: []string{action}, Denied: true})
			if got := check(); got.Level != gateway.Failure || !strings.Contains(got.Fix, "s3:ListBucket") {
				t.Errorf("without %s, got %+v", action, got)
			}
		}
	})
}

func TestAMessageFromBeforeASettingThatTakesRoomLeavesAsItWas(t *testing.T) {
	for kind, set := range map[string]func(*gateway.Sink){
		"sqs":     func(s *gateway.Sink) { s.Compression = gateway.Zstd },
		"kinesis": func(s *gateway.Sink) { s.Packing = gateway.PackKPL },
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := newBuffered(t, gateway.Sink{Type: kind, Buffer: inS3, Packing: gateway.PackBatch})
			b.lead().update(0, "")
			b.commit()
			b.finish()
			note := strings.Repeat("x", 900_000)
			if kind == "kinesis" {
				note = strings.Repeat("x", 1<<20-len(b.stream.Records()[0].Data)-40)
			}
			b.cloud.SetFaults(throttled)
			b.lead().update(0, note)
			b.commit()
			b.checkpoint()
			b.crash()
			b.cloud.SetFaults(fakeaws.Faults{})
			set(b.config)
			b.lead().finish()
			b.config.Compression, b.config.Packing = "", gateway.PackBatch // as it must be read
			if events := b.events(format.Row); events[len(events)-1].After["note"] != note {
				t.Errorf("it is not the last of %d events", len(events))
			}
		})
	}
}
