package ledger_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

var damaged = [][2]string{
	{"head", `{"phase":"stream`},
	{"head", `{}`},
	{"head", `null`},
	{"shape/s.t", `{}`},
	{"shape/s.t", `{"table":{"key":[1]}}`},
	{"job/1", `{"state":"paused"}`},
	{"job/1", `{"state":"running","pieces":[null]}`},
	{"job/1", `{"state":"running","pieces":[{"cut":{"position":"1"}}]}`},
	{"other", `{}`},
}

func TestDamageIsAProblemThatNamesTheRecord(t *testing.T) {
	for _, record := range damaged {
		_, err := ledger.Decode(map[string][]byte{record[0]: []byte(record[1])})
		if _, problem := errors.AsType[*gateway.Problem](err); !problem || !strings.Contains(err.Error(), record[0]) {
			t.Errorf("%s gave %v", record, err)
		}
	}
}

func TestLanesChangeOnlyWithAReset(t *testing.T) {
	head := ledger.Head{Phase: ledger.Streaming, Sinks: map[string]ledger.Sink{"lake": {Lanes: 8, PartitionBy: gateway.ByKey}}}
	for sink, admitted := range map[*gateway.Sink]bool{
		{Name: "lake", Lanes: 8, PartitionBy: gateway.ByKey}:   true,
		{Name: "new", Lanes: 9, PartitionBy: gateway.ByKey}:    true,
		{Name: "lake", Lanes: 9, PartitionBy: gateway.ByKey}:   false,
		{Name: "lake", Lanes: 8, PartitionBy: gateway.ByTable}: false,
	} {
		if err := head.Admits(&gateway.Pipeline{Sinks: []gateway.Sink{*sink}}); (err == nil) != admitted {
			t.Errorf("%+v gave %v", sink, err)
		}
	}
}

func TestGenerationRisesEvenIfTheClockIsBehind(t *testing.T) {
	head := ledger.Head{Generation: 1 << 47}
	if head.RaiseGeneration(); head.Generation != 1<<47+1 {
		t.Errorf("generation = %d", head.Generation)
	}
}

func FuzzDecode(f *testing.F) {
	for _, record := range damaged {
		f.Add(record[0], []byte(record[1]))
	}
	f.Add("head", []byte(`{"phase":"streaming","boundary":{"place":7}}`))
	f.Add("table/s.t", []byte(`{"name":{"schema":"s","name":"t"},"sinks":["a"]}`))
	f.Add("job/1", []byte(`{"state":"running","pieces":[{"range":{"after":["AA=="]}}]}`))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		book, err := ledger.Decode(map[string][]byte{name: data})
		if err != nil {
			return
		}
		again := map[string][]byte{}
		if name == ledger.HeadRecord {
			again[name] = ledger.Encode(&book.Head)
		}
		for _, job := range book.Jobs {
			again[name] = ledger.Encode(job)
		}
		if _, err := ledger.Decode(again); err != nil {
			t.Errorf("what was read cannot be read once it is written: %v", err)
		}
	})
}
