package buffer

import (
	"reflect"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/producers"
)

var samples = []record{
	{kind: messageRecord, message: producers.Message{
		Lane: 3, Key: 1 << 60, Body: []byte("body"), ID: []byte("id"), Alone: true, Verbatim: true,
		Table: &gateway.Table{TableName: gateway.TableName{Schema: "s", Name: "t"}},
	}},
	{kind: barrierRecord},
	{kind: restRecord, time: time.UnixMilli(258)},
}

// A later release must read the segments that this one leaves.
func TestASegmentKeepsItsBytes(t *testing.T) {
	const records = "\x00\x00\x00\x1dm\x03\x00\x00\x00\x03\x10\x00\x00\x00\x00\x00\x00\x00\x02id\x01s\x01tbody" +
		"\x00\x00\x00\x05b" + "\x00\x00\x00\x0dr\x00\x00\x00\x00\x00\x00\x01\x02"
	var log []byte
	for _, sample := range samples {
		log = sample.append(log)
	}
	segment := seal("name", log)
	if want := "sluice segment 1\n" + records + "\xa4\x82\x86\xea"; string(segment) != want {
		t.Fatalf("got %q, want %q", segment, want)
	}
	log = unseal("name", segment)
	for _, want := range samples {
		var got record
		size, err := got.read(log)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v, want %+v", got, err, want)
		}
		log = log[size:]
	}
}

func FuzzRecord(f *testing.F) {
	for _, sample := range samples {
		f.Add(sample.append(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second record
		if _, err := first.read(data); err != nil || first.message.Table == nil {
			return
		}
		if _, err := second.read(first.append(nil)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v and %v", first, second, err)
		}
	})
}
