package pipeline_test

import (
	"bytes"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/snapshotter"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

func TestNewRefusesWhatWouldWeakenAPromise(t *testing.T) {
	masked := func(mask gateway.Mask) []gateway.TableRule {
		return []gateway.TableRule{{Mask: map[string]gateway.Mask{"email": mask}}}
	}
	listed := func(columns ...string) []gateway.TableRule {
		return []gateway.TableRule{{Columns: append([]string{}, columns...), ExcludeColumns: []string{"card"}, Mask: masked(gateway.MaskRedact)[0].Mask}}
	}
	for want, spoil := range map[string]func(*gateway.Pipeline){
		"":                                   func(p *gateway.Pipeline) { p.Tables = listed("id", "email") },
		`pipeline cannot be named "../shop"`: func(p *gateway.Pipeline) { p.Name = "../shop" },
		`Semantics cannot be "exactly-once"`: func(p *gateway.Pipeline) { p.Semantics = "exactly-once" },
		`OnPositionLost cannot be "skip"`:    func(p *gateway.Pipeline) { p.OnPositionLost = "skip" },
		"no sink":                            func(p *gateway.Pipeline) { p.Sinks = nil },
		"cannot reach local state":           func(p *gateway.Pipeline) { p.Snapshot.Function = "f" },
		"timeout is negative":                func(p *gateway.Pipeline) { p.SettleTime = -1 },
		"Snapshot is negative":               func(p *gateway.Pipeline) { p.Snapshot.Concurrency = -1 },
		`Point cannot be ""`:                 func(p *gateway.Pipeline) { p.Snapshot.Hooks = []gateway.Hook{{SQL: "select 1"}} },
		"has no key":                         func(p *gateway.Pipeline) { p.Tables = masked(gateway.MaskHash) },
		`cannot be "sha256"`:                 func(p *gateway.Pipeline) { p.Tables = masked("sha256") },
		"nothing would be sent":              func(p *gateway.Pipeline) { p.Tables = listed() },
		"has an empty name":                  func(p *gateway.Pipeline) { p.Tables = listed("email", "") },
		"both listed and excluded":           func(p *gateway.Pipeline) { p.Tables = listed("email", "card") },
		"masked and not listed":              func(p *gateway.Pipeline) { p.Tables = listed("id", "Email") },
		`OnStale cannot be "ignore"`:         func(p *gateway.Pipeline) { p.Snapshot.OnStale = "ignore" },
		`a sink cannot be named ""`:          func(p *gateway.Pipeline) { p.Sinks[0].Name = "" },
		`Mode of sink "a" cannot be "txn"`:   func(p *gateway.Pipeline) { p.Sinks[0].Mode = "txn" },
		`Packing of sink "a"`:                func(p *gateway.Pipeline) { p.Sinks[0].Packing = "all" },
		`Compression of sink "a"`:            func(p *gateway.Pipeline) { p.Sinks[0].Compression = "lz4" },
		"that it does not pack":              func(p *gateway.Pipeline) { p.Sinks[0].Compression = gateway.Gzip },
		`PartitionBy of sink "a"`:            func(p *gateway.Pipeline) { p.Sinks[0].PartitionBy = "row" },
		`Lanes of sink "a"`:                  func(p *gateway.Pipeline) { p.Sinks[0].Type, p.Sinks[0].Lanes = "kinesis", -1 },
		"cannot be packed":                   func(p *gateway.Pipeline) { p.Sinks[0].Format, p.Sinks[0].Packing = gateway.Avro, gateway.PackBatch },
		"which is for Kinesis":               func(p *gateway.Pipeline) { p.Sinks[0].Packing = gateway.PackKPL },
		`"pad_deletes" in the FormatOptions`: func(p *gateway.Pipeline) { p.Sinks[0].FormatOptions = map[string]string{"pad_deletes": "true"} },
		"has no DDL":                         func(p *gateway.Pipeline) { p.Sinks[0].Format, p.Sinks[0].Mode = gateway.Avro, gateway.DDLConsistent },
		`no sink type "kafka"`:               func(p *gateway.Pipeline) { p.Sinks[0].Type = "kafka" },
		`no format "xml"`:                    func(p *gateway.Pipeline) { p.Sinks[0].Format = "xml" },
		`no state type "etcd"`:               func(p *gateway.Pipeline) { p.State.Type = "etcd" },
		`name of sink "a" is used twice`:     func(p *gateway.Pipeline) { p.Sinks[1].Name = "a" },
		`Path of sink "b" is used twice`:     func(p *gateway.Pipeline) { p.Sinks[1].Path = "a.jsonl" },
		"LoadLimit is not a share":           func(p *gateway.Pipeline) { p.Snapshot.LoadLimit = 25 },
		"snapshot_url":                       func(p *gateway.Pipeline) { p.Source.SnapshotURL = "mysql://127.0.0.1/shop" },
		"snapshot_url:": func(p *gateway.Pipeline) {
			p.Source = gateway.Source{Type: "mysql", URL: "mysql://me@127.0.0.1/shop", SnapshotURL: "127.0.0.1"}
		},
		"no snapshots to mark":   func(p *gateway.Pipeline) { p.Sinks[0].SnapshotMarkers, p.Sinks[0].Ops = true, []gateway.Op{'c'} },
		"limits nothing":         func(p *gateway.Pipeline) { p.Sinks[0].BufferLimit = 1 << 30 },
		"less than one message":  func(p *gateway.Pipeline) { p.Sinks[0].Buffer, p.Sinks[0].BufferLimit = "s3://b", -1 },
		"neither a place on S3":  func(p *gateway.Pipeline) { p.Sinks[0].Buffer = "s3:/b" },
		"on another machine":     func(p *gateway.Pipeline) { p.Sinks[0].Buffer, p.State.Type = "held", "redis" },
		"the state's own folder": func(p *gateway.Pipeline) { p.Sinks[0].Buffer = p.State.Dir },
		"writes its file":        func(p *gateway.Pipeline) { p.Sinks[0].Buffer = "./b.jsonl" },
	} {
		declared := &gateway.Pipeline{
			Name: "shop", Source: gateway.Source{Type: "postgres", URL: "postgres://127.0.0.1/shop"}, State: gateway.State{Dir: t.TempDir()},
			Sinks: []gateway.Sink{{Type: "file", Name: "a", Path: "a.jsonl"}, {Type: "file", Name: "b", Path: "b.jsonl"}},
		}
		spoil(declared)
		p, err := pipeline.New(declared)
		if err == nil {
			err = p.Close()
		}
		if want == "" && err != nil || want != "" && (!backoff.IsProblem(err) || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRunRefusesAnUnusableTemporaryFolderBeforeItMakesASlot(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	t.Setenv("TMPDIR", filepath.Join(r.dir, "missing"))
	r.wantError(r.catchUp(), "missing", "TMPDIR")
	if phase := r.status().Phase; phase != "not_started" {
		t.Errorf("the phase is %s", phase)
	}
}

func TestRunWarnsThatGoHooksDoNotReachAFunction(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	testbed.SetAWSEnv(t, fakeaws.Start(t).URL)
	r.config.State = gateway.State{Type: "redis", URL: testbed.StartRedis(t).URL}
	r.config.Snapshot = gateway.Snapshot{Function: "snapshot", SkipInitial: true}
	var log bytes.Buffer
	p, err := pipeline.New(r.config, pipeline.WithHooks(snapshotter.Hooks{}), pipeline.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	r.must(err)
	r.must(errors.Join(p.Run(r.context(), pipeline.RunOptions{UntilCaughtUp: true}), p.Close()))
	if !strings.Contains(log.String(), "Go hooks do not run") {
		t.Errorf("no warning in:\n%s", &log)
	}
}
