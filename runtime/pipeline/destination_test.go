package pipeline_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

var postgresOnly = []testbed.Kind{testbed.Postgres}

func TestExampleWithDestination(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	t.Chdir(r.dir)
	r.must(os.WriteFile("sluice.hcl", fmt.Appendf(nil, `pipeline %q {
		source "postgres" {
			url    = %q
			tables = ["public.t"]
		}
		settle_time = "20ms"
		sink "file" "out" { path = "replaced" }
	}`, r.db.Name, r.db.URL), 0o600))
	printed, err := os.Create("printed")
	r.must(err)
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = printed
	ExampleWithDestination()
	r.must(printed.Close())

	text, err := os.ReadFile("printed")
	r.must(err)
	if strings.Count(string(text), "lane 0: {") != 10 {
		t.Errorf("it printed:\n%s", text)
	}
	if _, err := os.Stat("replaced"); !os.IsNotExist(err) {
		t.Errorf("the replaced file was opened: %v", err)
	}
}

func TestOwnDestinationTakesEveryFormatAndModeAcrossRestarts(t *testing.T) {
	for _, mode := range []gateway.Mode{gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent} {
		t.Run(string(mode), func(t *testing.T) {
			forEach(t, postgresOnly, func(t *testing.T, r *rig) {
				r.config.Sinks, r.config.SettleTime = nil, 20*time.Millisecond
				var options []pipeline.Option
				for _, kind := range formats.Table.Where(func(t *format.Type) bool { return !t.Bare }).Entries {
					sink := gateway.Sink{Name: kind.String(), Format: kind.Name, Mode: mode, PartitionBy: gateway.ByKey, Lanes: 4}
					if len(kind.Conflicts(&sink)) == 0 {
						r.config.Sinks = append(r.config.Sinks, sink)
						options = append(options, pipeline.WithDestination(sink.Name, r.notebook(sink.Name)))
					}
				}
				r.must(r.catchUp(options...))
				r.db.Exec(t, "delete from t where id > 3")
				r.db.Exec(t, "update t set v = id where id > 1")
				r.must(r.catchUp(options...))
				for _, sink := range r.config.Sinks {
					if got := r.consume(sink); !maps.Equal(got, map[string]string{"1": "0", "2": "2", "3": "3"}) {
						t.Errorf("%s ends with %v", sink.Name, got)
					}
				}
			})
		})
	}
}

func TestOwnDestinationOutlivesATerm(t *testing.T) {
	forEach(t, postgresOnly, func(t *testing.T, r *rig) {
		book, option := r.supply()
		stop := r.start(option)
		r.awaitMirror("out", "t")
		book.update(func() { book.refusal = errors.New("try again") })
		r.db.Exec(t, "update t set v = 1")
		r.awaitMirror("out", "t")
		r.must(stop())
		if hasIDs := book.sentID > 0; hasIDs != (r.config.Semantics == gateway.ExactlyOnce) {
			t.Errorf("%d messages had an id", book.sentID)
		}

		book.refusal = &gateway.Problem{Err: errors.New("it is sealed"), Fix: "unseal it"}
		r.db.Exec(t, "update t set v = 2")
		r.wantError(r.catchUp(option), "sink out: it is sealed", "unseal it")
		r.must(r.catchUp(option))
		r.awaitMirror("out", "t")
	})
}

func TestOwnDestinationTakesOverFromADeclaredOne(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.config.SettleTime = 20 * time.Millisecond
	r.must(r.catchUp())
	r.db.Exec(t, "update t set v = 1 where id = 1")
	r.must(r.catchUp(pipeline.WithDestination("out", r.notebook("own"))))
	r.wantHistory("out", "t", 1, "r0")
	r.wantHistory("own", "t", 1, "u1")
}

func TestOwnDestinationGetsTheDeclaredLanesWhateverTheType(t *testing.T) {
	for _, kind := range []string{"stdout", "kinesis", "kafka"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, testbed.Postgres)
			book, option := r.supply()
			r.config.Sinks[0].Type, r.config.Sinks[0].Lanes = kind, 2
			r.must(r.catchUp(option))
			if !book.holds(`"lane":1`) || !r.mirrors("out", "t") {
				t.Errorf("got %+v", r.events("out"))
			}
		})
	}
}

func TestNewRefusesAWrongDestination(t *testing.T) {
	for want, options := range map[string][]pipeline.Option{
		`names sink "other"`:               {pipeline.WithDestination("out", screen{}), pipeline.WithDestination("other", screen{})},
		`destination of sink "out" is nil`: {pipeline.WithDestination("out", nil)},
		"or pass WithDestination":          nil,
	} {
		declared := &gateway.Pipeline{Name: "shop", Sinks: []gateway.Sink{{Name: "out"}}}
		if _, err := pipeline.New(declared, options...); !backoff.IsProblem(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func (r *rig) wantFinding(findings []gateway.Finding, level gateway.Level, says string) {
	r.t.Helper()
	wanted := func(f gateway.Finding) bool { return f.Level == level && strings.Contains(f.Message, says) }
	failed := func(f gateway.Finding) bool { return f.Level == gateway.Failure && !wanted(f) }
	if !slices.ContainsFunc(findings, wanted) || slices.ContainsFunc(findings, failed) {
		r.t.Errorf("got %+v, want %s %q", findings, level, says)
	}
}

func TestOwnDestinationWithoutOrderMustBeAccepted(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	book, option := r.supply()
	book.limits.Unordered = true
	r.wantFinding(r.open(option).Check(r.context()), gateway.Failure, "keeps no order")
	r.wantError(r.catchUp(option), "sink out", "keeps no order", "set Sink.Unordered")

	r.config.Sinks[0].Unordered, r.config.Sinks[0].Mode = true, gateway.DDLConsistent
	r.wantError(r.catchUp(option), "ddl_consistent depends on order")

	r.config.Sinks[0].Mode = gateway.LowLatency
	r.wantFinding(r.open(option).Check(r.context()), gateway.OK, "own destination")
	r.must(r.catchUp(option))
	r.awaitMirror("out", "t")
}

func TestOwnDestinationOverflows(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	cloud := fakeaws.Start(t)
	cloud.CreateBucket("big")
	testbed.SetAWSEnv(t, cloud.URL)
	book, option := r.supply()
	book.limits = producers.Limits{MessageBytes: 2000}
	r.db.Exec(t, "alter table t alter v type text")
	r.must(r.catchUp(option))
	r.db.Exec(t, "update t set v = repeat('x', 3000) where id = 1")
	r.wantError(r.catchUp(option), "is too large", "overflow")

	r.config.Sinks[0].Overflow = "s3://big"
	r.wantFinding(r.open(option).Check(r.context()), gateway.OK, "bucket big")
	r.must(r.catchUp(option))
	if got := r.consume(r.config.Sinks[0])["1"]; len(got) != 3000 || len(cloud.Objects("big")) != 1 {
		t.Errorf("got %d bytes, and %d objects", len(got), len(cloud.Objects("big")))
	}
	if book.holds("xxx") {
		t.Error("the large value went to the destination")
	}
}
