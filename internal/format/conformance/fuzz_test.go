package conformance

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsontext"
)

func fuzzDecoder(f *testing.F, name gateway.Format) {
	p := newPair(f, name)
	for seed := range uint64(12) {
		change, route, _ := newGenerator(seed, name).change()
		if message := p.message(f, change, route); len(message) < 8192 {
			f.Add(message)
			f.Add(message[:len(message)/2])
		}
	}
	if !p.kind.RowsOnly || p.kind.HasMarkers {
		f.Add(p.frame(p.AppendControl(p.AppendControl(nil, snapshotBegin), snapshotEnd)))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		events, err := p.Decode(t.Context(), message)
		if err != nil && len(events) > 0 {
			t.Errorf("%d events came with the error %v", len(events), err)
		}
		for _, event := range events {
			if event.Kind > format.SnapshotEnd || event.Kind.IsMarker() && event.Lanes == 0 || event.Lane < 0 || event.Lanes > 0 && event.Lane >= event.Lanes {
				t.Errorf("impossible event %+v", event)
			}
		}
	})
}

func FuzzJSONDecoder(f *testing.F)         { fuzzDecoder(f, gateway.JSON) }
func FuzzCanalDecoder(f *testing.F)        { fuzzDecoder(f, gateway.Canal) }
func FuzzCanalJSONDecoder(f *testing.F)    { fuzzDecoder(f, gateway.CanalJSON) }
func FuzzOpenProtocolDecoder(f *testing.F) { fuzzDecoder(f, gateway.OpenProtocol) }
func FuzzAvroDecoder(f *testing.F)         { fuzzDecoder(f, gateway.Avro) }
func FuzzDebeziumDecoder(f *testing.F)     { fuzzDecoder(f, gateway.Debezium) }
func FuzzMaxwellDecoder(f *testing.F)      { fuzzDecoder(f, gateway.Maxwell) }
func FuzzDMSDecoder(f *testing.F)          { fuzzDecoder(f, gateway.DMS) }

// FuzzValues holds that any bytes in any column give, in every format, a message that decodes to a value.
func FuzzValues(f *testing.F) {
	var pairs []pair
	for _, name := range allFormats {
		pairs = append(pairs, newPair(f, name))
	}
	for i, c := range columnCases {
		for _, s := range c.samples {
			f.Add(uint8(i), []byte(s.data[:len(s.data)*3/4]))
		}
	}
	f.Fuzz(func(t *testing.T, column uint8, data []byte) {
		original := bytes.Clone(data)
		change := columnCases[int(column)%len(columnCases)].insert(gateway.Value{Data: data})
		for _, p := range pairs {
			message := p.message(t, change, format.Route{})
			if !p.Framing().Binary {
				checkText(t, message)
			}
			// DMS leaves out what is empty. Maxwell has null for the empty enum and for JSON's null.
			mayLack := p.kind.AsLogged && (len(data) == 0 || string(bytes.TrimSpace(data)) == "null")
			if p.decodeOne(t, message).After["c"] == nil && !mayLack || !bytes.Equal(data, original) {
				t.Fatalf("%q was dropped or overwritten in %q", original, message)
			}
		}
	})
}

// FuzzJSONText compares our strings and numbers with the standard library's.
func FuzzJSONText(f *testing.F) {
	for c := range 256 {
		f.Add(append([]byte("1234567890123456"[:c%17]), append([]byte{byte(c)}, "12345678"...)...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		line := append(jsontext.AppendString(nil, data), '\n')
		checkText(t, line)
		var got string
		if err := json.Unmarshal(line, &got); err != nil || got != string(bytes.Runes(data)) {
			t.Errorf("%q became %s", data, line)
		}
		_, err := json.Marshal(json.Number(data))
		if want := err == nil && len(data) > 0; jsontext.IsNumber(data) != want {
			t.Errorf("IsNumber(%q) is not %v", data, want)
		}
	})
}
