package consumer_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/samejson"
	"github.com/sluice/sluice/test/testbed"
	"github.com/sluice/sluice/test/triggers"
)

const (
	recordedDir = "testdata/triggers"
	// secret is in rows, and so must be in no error and no log.
	secret = "hunter2"
)

// recording is a file in recordedDir: what every consumer must make of some invocations.
type recording struct {
	Setup triggers.Setup `json:"setup"`
	// Zstd says that a runtime without it must refuse each invocation, and name the fix.
	Zstd bool `json:"zstd,omitempty"`
	// Objects is what S3 holds, by bucket/key.
	Objects     map[string]string `json:"objects,omitempty"`
	Invocations []recorded        `json:"invocations"`
}

type recorded struct {
	triggers.Invocation
	Calls  []triggers.Call `json:"calls"`
	Answer json.RawMessage `json:"answer,omitempty"`
	// Error has texts that the error must contain, and is empty if there must be none.
	Error []string `json:"error,omitempty"`
}

func (r *recording) upload(cloud *fakeaws.Server) {
	for name, content := range r.Objects {
		bucket, key, _ := strings.Cut(name, "/")
		cloud.PutObject(bucket, key, []byte(content))
	}
}

func TestRecordedTriggers(t *testing.T) {
	t.Parallel()
	paths := must(filepath.Glob(recordedDir + "/*.json"))
	if len(paths) != len(scenarios()) {
		t.Fatalf("%d recordings for %d scenarios: run TestRecord with -record", len(paths), len(scenarios()))
	}
	for _, language := range append([]string{"go"}, triggers.Languages...) {
		t.Run(language, func(t *testing.T) {
			cloud := fakeaws.Start(t)
			invoke, zstd := (&goFunction{t: t, cloud: cloud}).invoke, true
			if language != "go" {
				function := triggers.Start(t, language, cloud.URL)
				invoke, zstd = function.Invoke, function.Zstd
			}
			for _, path := range paths {
				var r recording
				if err := json.Unmarshal(must(os.ReadFile(path)), &r); err != nil {
					t.Fatal(path, err)
				}
				r.upload(cloud)
				r.Invocations[0].Setup = &r.Setup
				for i, want := range r.Invocations {
					if r.Zstd && !zstd {
						want.Calls, want.Answer, want.Error = nil, nil, []string{"zstd", `compression = "gzip"`}
					}
					if problem := want.differs(invoke(want.Invocation)); problem != "" {
						t.Errorf("%s, invocation %d: %.3000s", path, i+1, problem)
					}
				}
			}
		})
	}
}

func (want *recorded) differs(got triggers.Result) string {
	switch {
	case strings.Contains(got.Error+got.Log, secret):
		return "it quotes a row: " + got.Error + got.Log
	case (got.Error == "") != (want.Error == nil) || slices.ContainsFunc(want.Error, func(text string) bool { return !strings.Contains(got.Error, text) }):
		return "the error is " + string(asJSON(got.Error)) + ", want " + string(asJSON(want.Error))
	case !sameJSON(got.Answer, want.Answer):
		return "the answer is " + string(asJSON(got.Answer)) + ", want " + string(asJSON(want.Answer))
	case bytes.Contains(got.Answer, []byte("itemIdentifier")) && got.Log == "":
		return "messages come again, and nothing is logged"
	case !sameJSON(tidy(got.Calls), tidy(want.Calls)):
		return "the calls are\n" + string(asJSON(got.Calls)) + "\nwant\n" + string(asJSON(want.Calls))
	}
	return ""
}

func asJSON(v any) json.RawMessage { return must(json.Marshal(v)) }

// tidy leaves out the members that languages spell differently when an event lacks them.
func tidy(calls []triggers.Call) []triggers.Call {
	for _, call := range calls {
		if e := call.Apply; e != nil {
			for _, member := range []*json.RawMessage{&e.Key, &e.Before, &e.After, &e.Group, &e.Columns} {
				if string(*member) == "null" || member == &e.Key && string(*member) == "{}" {
					*member = nil
				}
			}
		}
	}
	return append([]triggers.Call{}, calls...)
}

func sameJSON(a, b any) bool { return samejson.Equal(asJSON(a), asJSON(b)) }

// goFunction is to a Trigger what the drivers of package triggers are to the other consumers.
type goFunction struct {
	t          *testing.T
	cloud      *fakeaws.Server
	trigger    *consumer.Trigger
	positions  mapStore
	invocation triggers.Invocation
	calls      []triggers.Call
	log        bytes.Buffer
}

func (f *goFunction) invoke(invocation triggers.Invocation) (result triggers.Result) {
	f.invocation, f.calls = invocation, nil
	f.invocation.Fail = slices.Clone(invocation.Fail)
	f.log.Reset()
	if setup := invocation.Setup; setup != nil {
		options := consumer.Options{Markers: setup.Markers, AWS: new(testbed.AWSConfig(f.cloud.URL)), Log: slog.New(slog.NewTextHandler(&f.log, nil))}
		if f.positions = (mapStore{}); setup.Store {
			options.Store = f
		}
		f.trigger = must(consumer.NewTrigger(f.t.Context(), options, f.handle))
	}
	var err error
	call := func(ctx context.Context) {
		if invocation.Partial {
			result.Answer, err = f.trigger.HandlePartial(ctx, invocation.Event)
		} else {
			err = f.trigger.Handle(ctx, invocation.Event)
		}
	}
	if invocation.Millis == 0 {
		call(f.t.Context())
	} else {
		synctest.Test(f.t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(invocation.Millis)*time.Millisecond)
			defer cancel()
			call(ctx)
		})
	}
	if result.Calls, result.Log = f.calls, f.log.String(); err != nil {
		result.Error = err.Error()
	}
	return result
}

func (f *goFunction) refuses(what string) bool {
	i := slices.Index(f.invocation.Fail, what)
	if i >= 0 {
		f.invocation.Fail = slices.Delete(f.invocation.Fail, i, i+1)
	}
	return i >= 0
}

func (f *goFunction) handle(ctx context.Context, batch consumer.Batch) error {
	for _, e := range batch.Events {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if f.refuses(e.ID) {
			return errSeeded
		}
		time.Sleep(time.Duration(f.invocation.Takes[e.ID]) * time.Millisecond) // on synctest's clock
		applied := &triggers.Event{
			Op: e.Op.String(), Table: e.Table.String(), Key: asJSON(e.Key), Before: asJSON(e.Before), After: asJSON(e.After), Group: e.Group,
			ID: e.ID, Position: e.Position.String(), Lane: e.Lane, Lanes: e.Lanes, Replay: e.Replay, Millis: max(0, e.Time.UnixMilli()),
			Transaction: e.Transaction, Statement: e.Statement, Columns: asJSON(e.Columns), Rows: e.Rows,
		}
		if e.SweepBelow != (gateway.Position{}) {
			applied.SweepBelow = e.SweepBelow.String()
		}
		if doc, ok := e.After["doc"].(string); ok {
			applied.Doc = []byte(doc)
		}
		f.calls = append(f.calls, triggers.Call{Apply: applied})
	}
	return nil
}

func (f *goFunction) Load(ctx context.Context, keys []string) (map[string]gateway.Position, error) {
	if f.refuses("load") {
		return nil, errSeeded
	}
	return f.positions.Load(ctx, keys)
}

func (f *goFunction) Save(ctx context.Context, positions map[string]gateway.Position) error {
	if f.refuses("save") {
		return errSeeded
	}
	saved := map[string]string{}
	for key, position := range positions {
		saved[key] = position.String()
	}
	f.calls = append(f.calls, triggers.Call{Save: saved})
	return f.positions.Save(ctx, positions)
}
