package conformance

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonformat"
)

// scanners are a json scanner with maps and one without.
type scanners map[bool]format.Scanner

func newScanners() scanners {
	scannable := jsonformat.NewDecoder().(format.Scannable)
	return scanners{true: scannable.NewScanner(true), false: scannable.NewScanner(false)}
}

// agree reports whether both take a line, and fails if one reads it otherwise than encoding/json does.
func (s scanners) agree(t testing.TB, line []byte) bool {
	taken := true
	for maps, scanner := range s {
		var got format.Event
		if !scanner.Scan(line, &got) {
			taken = false
			continue
		}
		want := pair{Decoder: jsonformat.NewDecoder()}.decodeOne(t, line)
		if len(want.Key) > 0 {
			want.KeyText = must(json.Marshal(want.Key))
		}
		if !maps {
			want.Key, want.Before, want.After = nil, nil, nil
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s:\n got %+v\nwant %+v", line, got, want)
		}
	}
	return taken
}

func TestScannerTakesWhatTheCodecWrites(t *testing.T) {
	p, s := newPair(t, gateway.JSON), newScanners()
	check := func(line []byte) {
		if !s.agree(t, bytes.TrimSuffix(line, []byte("\n"))) {
			t.Errorf("left to the decoder: %s", line)
		}
	}
	for seed := range uint64(80) {
		g := newGenerator(seed, gateway.JSON)
		for range 8 {
			if change, route, _ := g.change(); change.KeyRow() != nil {
				check(p.message(t, change, route))
			}
		}
	}
	for _, kind := range []format.Kind{format.Begin, format.End, format.Resolved} {
		check(p.AppendControl(nil, format.Control{Kind: kind, Lane: 1, Lanes: 2, Count: 3, Transaction: &gateway.Transaction{ID: "x", CommitMicros: 5000}}))
	}
}

const scannedPlace = `"position":"000000000001-0000000000000002-0000000000000003","lane":1`

var scannedLines = []string{
	`{"op":"u","before":{"a":["` + format.Unavailable + `"]},"after":{"a":-1.5e+3,"b":"x\n\u00e9é","c":[true,false,null,{}],"d":"\\"},"ts_ms":1,` +
		`"source":{"connector":"postgresql","name":"p","db":"d","schema":"s","table":"t","ts_ms":10,"snapshot":"false","txId":1,"lsn":2},` +
		`"transaction":{"id":"x","total_order":1},"sluice":{"id":"i",` + scannedPlace + `,"group":[1],"replay":true,"count":2,"fragment":1,"key":{"b":10,"a":"k","a0":null}}}`,
	`{"status":"END","event_count":2,"id":"x","ts_ms":1,"sluice":{"kind":"end",` + scannedPlace + `,"lanes":2}}`,
}

func TestScannerAgreesOnDamagedLines(t *testing.T) {
	s := newScanners()
	for _, text := range scannedLines {
		line := []byte(text)
		if !s.agree(t, line) {
			t.Fatalf("left to the decoder: %s", line)
		}
		for i := range line {
			s.agree(t, line[:i])
			s.agree(t, slices.Concat(line[:i], line[i+1:]))
			for _, c := range []byte("\"\\{}[],: 09-.eau<\x00\x7f\xff") {
				s.agree(t, slices.Concat(line[:i], []byte{c}, line[i:]))
				s.agree(t, slices.Concat(line[:i], []byte{c}, line[i+1:]))
			}
		}
	}
}

func FuzzScanner(f *testing.F) {
	for _, line := range scannedLines {
		f.Add([]byte(line), []byte(line))
	}
	for _, value := range []string{`"\ud83d\ude00\ud83d"`, `"\u2028\/"`, `{"z":1,"y":2}`, `1,"b":2`, strings.Repeat("[", 10001) + strings.Repeat("]", 10001)} {
		f.Add([]byte(scannedLines[0]), []byte(strings.Replace(scannedLines[0], `"k"`, value, 1)))
	}
	// Two lines, since a scanner remembers parts of the last.
	f.Fuzz(func(t *testing.T, first, second []byte) {
		s := newScanners()
		s.agree(t, first)
		s.agree(t, second)
	})
}
