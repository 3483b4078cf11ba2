package conformance

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/avro"
	"github.com/sluice/sluice/internal/format/canal"
	"github.com/sluice/sluice/internal/format/canaljson"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/internal/format/jsonformat"
	"github.com/sluice/sluice/internal/format/openprotocol"
)

// releasedDigests pins the files in testdata/released, which hold what commit 4b87e7d wrote and read.
// Streams hold such messages and programs parse them, so a difference is fixed in the code, never in the files.
var releasedDigests = map[string]string{
	"json":          "adf3cb34b0670339d2c2532bf09c5f8837e99ece97511b9b75a4a0e287f2eda0",
	"canal":         "f6722ddbc8f6dfc7ec64c456684d77995e3274242245e902de0f8c7b39bdf385",
	"canal_json":    "0a1c0a60d49d4239c370081f8e8b730ecee15e58f1ed315b9b093325a33616ff",
	"open_protocol": "0c3d7aae69e6081f932c3bb7b15e55f7e4f887caef3cbcd092746f7068024c0e",
	"avro":          "78392eb5cb095d8cf38a78bd44522fadccffef633fac8c881dfe64328f048efb",
	"wire":          "d055f3c73319f693fe191903993fde4401fd7ee482fbe33102bc7f2e0e6ae2b4",
}

// transcript is a list of named byte strings. Its file has one to a line: the name, a tab, and the bytes quoted as in Go.
type transcript struct {
	names []string
	bytes map[string]string
}

func (s *transcript) add(name, data string) {
	if _, taken := s.bytes[name]; taken {
		panic("two entries are named " + name)
	}
	if s.bytes == nil {
		s.bytes = map[string]string{}
	}
	s.names, s.bytes[name] = append(s.names, name), data
}

func readReleased(t *testing.T, name string) *transcript {
	t.Helper()
	path := filepath.Join("testdata", "released", name+".txt")
	text := must(os.ReadFile(path))
	if digest := fmt.Sprintf("%x", sha256.Sum256(text)); digest != releasedDigests[name] {
		t.Fatalf("%s is not as it was released: restore it", path)
	}
	released := &transcript{}
	for line := range strings.Lines(string(text)) {
		entry, quoted, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		released.add(entry, must(strconv.Unquote(quoted)))
	}
	return released
}

func (s *transcript) mustEqual(t *testing.T, released *transcript) {
	t.Helper()
	differences := 0
	for _, name := range released.names {
		got, ok := s.bytes[name]
		want := released.bytes[name]
		if ok && got == want {
			continue
		}
		if differences++; differences > 5 {
			continue
		}
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		around := func(text string) string { return text[max(0, at-60):min(len(text), at+60)] }
		t.Errorf("%s differs from the release at byte %d:\n     now %q\nreleased %q", name, at, around(got), around(want))
	}
	if differences > 0 || len(s.names) != len(released.names) {
		t.Errorf("%d of the %d released entries differ, and there are %d now", differences, len(released.names), len(s.names))
	}
}

// schemaLog notes what a codec registers.
type schemaLog struct {
	avro.Registry
	registered func(subject, schema string, header []byte)
}

func (l schemaLog) Register(ctx context.Context, subject, schema string) ([]byte, error) {
	header, err := l.Registry.Register(ctx, subject, schema)
	l.registered(subject, schema, header)
	return header, err
}

func releasedCodec(name gateway.Format, state []byte, schemas avro.Registry) (format.Codec, format.Decoder) {
	settings := format.Settings{Pipeline: "my-shop", State: state}
	switch name {
	case gateway.JSON:
		return jsonformat.New(settings), jsonformat.NewDecoder()
	case gateway.Canal:
		return canal.New(settings), canal.NewDecoder()
	case gateway.CanalJSON:
		return canaljson.New(settings), canaljson.NewDecoder()
	case gateway.OpenProtocol:
		return openprotocol.New(settings), openprotocol.NewDecoder()
	}
	return avro.New(settings, schemas), avro.NewDecoder(schemas)
}

// appendTo appends the case's event. It reports false if the format refuses it.
func (c releasedCase) appendTo(ctx context.Context, dst []byte, codec format.Codec) ([]byte, bool) {
	if c.change == nil {
		return codec.AppendControl(dst, c.control), true
	}
	dst, err := codec.AppendChange(ctx, dst, c.change, c.route)
	return dst, err == nil
}

func framed(codec format.Codec, events []byte) []byte {
	if frame := codec.Framing().Frame; frame != nil {
		return frame(nil, events)
	}
	return events
}

// describe prints what a decoder makes of a message.
func describe(ctx context.Context, decoder format.Decoder, message []byte) string {
	events, err := decoder.Decode(ctx, message)
	if err != nil {
		return "error: " + err.Error()
	}
	kinds := map[format.Kind]string{format.Row: "row", format.DDL: "ddl", format.Begin: "begin", format.End: "end", format.Resolved: "resolved"}
	var text []byte
	for _, e := range events {
		text = fmt.Appendf(text, "%s %q %s %s %d/%d %t %d %s", kinds[e.Kind], e.Op, e.ID, e.Position, e.Lane, e.Lanes, e.Replay, e.Micros, e.Table)
		for _, values := range []map[string]any{e.Key, e.Before, e.After} {
			text = fmt.Appendf(text, " %s", must(json.Marshal(tagBytes(values))))
		}
		text = fmt.Appendf(text, " %q %v %q %d/%d/%d;", e.Statement, e.Columns, e.Transaction, e.Order, e.Count, e.Fragment)
	}
	return string(text)
}

// tagBytes keeps bytes apart from the string of their base64.
func tagBytes(values map[string]any) map[string]any {
	for name, v := range values {
		if data, ok := v.([]byte); ok {
			values[name] = map[string]string{"bytes": fmt.Sprintf("%x", data)}
		}
	}
	return values
}

func transcribe(t *testing.T, name gateway.Format) *transcript {
	s, ctx := &transcript{}, t.Context()
	for _, story := range releasedStories() {
		var current string
		dir := t.TempDir()
		schemas := schemaLog{avro.NewFolder(dir), func(subject, schema string, header []byte) {
			s.add(current+", subject", subject)
			s.add(current+", schema", schema)
			s.add(current+", header", fmt.Sprintf("%x", header))
			if stored, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("%x.avsc", header[2:]))); string(stored) != schema {
				t.Errorf("%s: the schema is not in the file that its fingerprint names: %v", current, err)
			}
		}}
		codec, decoder := releasedCodec(name, nil, schemas)
		for _, c := range story.cases {
			current = c.name
			event, ok := c.appendTo(ctx, nil, codec)
			switch {
			case !ok:
				s.add(c.name, "refused")
			case len(event) == 0:
				s.add(c.name, "")
			default:
				message := framed(codec, event)
				s.add(c.name, string(message))
				s.add(c.name+", decoded", describe(ctx, decoder, message))
			}
		}
		s.add(string(story.engine)+" state", string(codec.State()))

		// A restart goes on from the stored state. For Avro, this codec has no registry to compute the fingerprint.
		codec, _ = releasedCodec(name, codec.State(), nil)
		var events []byte
		for _, c := range story.cases[:min(3, len(story.cases))] {
			events, _ = c.appendTo(ctx, events, codec)
		}
		s.add(string(story.engine)+" joined after a restart", string(framed(codec, events)))
	}
	codec, _ := releasedCodec(name, nil, nil)
	framing := codec.Framing()
	s.add("framing", fmt.Sprintf("binary %t, single %t, lone barriers %t", framing.Binary, must(formats.Table.Find(string(name))).Single, framing.LoneBarriers))
	return s
}

func TestReleasedMessages(t *testing.T) {
	for _, name := range []gateway.Format{"json", "canal", "canal_json", "open_protocol", "avro"} {
		t.Run(string(name), func(t *testing.T) {
			// Messages hold the time of sending. In a bubble the clock is always the same, and a sleep only sets it.
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(time.UnixMilli(1798156805678)))
				transcribe(t, name).mustEqual(t, readReleased(t, string(name)))
			})
		})
	}
}

// A key that moved to another lane, or a lane to another shard, would lose its order across an upgrade.
func TestReleasedLanesAndHeaders(t *testing.T) {
	s := &transcript{}
	var hasher convention.Hasher
	lanesOf := func(hash uint64) string {
		return fmt.Sprintf("%016x %d %d %d %d", hash, convention.Lane(hash, 1), convention.Lane(hash, 7), convention.Lane(hash, 64), convention.Lane(hash, 1000))
	}
	for _, name := range []gateway.TableName{{Schema: "public", Name: "orders"}, {Schema: "publi", Name: "corders"}, {Schema: "名", Name: "a.b"}} {
		for _, key := range [][]int{nil, {0}, {1}, {1, 0}} {
			table := &gateway.Table{TableName: name, Columns: make([]gateway.Column, 2), Key: key}
			for i, values := range []gateway.Row{nil, rowOf("7", ""), rowOf("-1", "é\x00"), rowOf("8", strings.Repeat("long", 40))} {
				s.add(fmt.Sprintf("lanes of %s, key %v, row %d", name, key, i), lanesOf(hasher.Hash(table, values)))
			}
		}
	}
	for _, lanes := range []int{1, 2, 7, 64, 1000} {
		s.add(fmt.Sprint("hash keys of ", lanes, " lanes"), fmt.Sprint(convention.HashKey(0, lanes), convention.HashKey(lanes/2, lanes), convention.HashKey(lanes-1, lanes)))
	}
	s.add("overflow pointer", string(convention.Pointer{Lane: 3, ID: "1-2-3", URL: "s3://bucket/a&b é", Size: 15000000}.Append(nil)))
	s.add("Confluent header", string(avro.ConfluentHeader.With([]byte{0, 0, 1, 2})))
	s.add("Glue header", string(avro.GlueHeader.With([]byte("0123456789abcdef"))))
	s.mustEqual(t, readReleased(t, "wire"))
}

func TestReleasedCasesCoverEveryKind(t *testing.T) {
	covered := map[gateway.Kind]bool{}
	for _, story := range releasedStories() {
		for _, c := range story.cases {
			if c.change != nil && len(c.change.Table.Columns) > 0 {
				covered[c.change.Table.Columns[0].Kind] = true
			}
		}
	}
	for kind := range gateway.KindArray + 1 {
		if !covered[kind] {
			t.Errorf("no released case has kind %d", kind)
		}
	}
}
