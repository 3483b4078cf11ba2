package canaljson_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/canaljson"
)

var (
	id    = gateway.Column{Name: "id", Type: "bigint", Base: "int8", Kind: gateway.KindInt}
	flags = table(id, gateway.Column{Name: "on", Type: "boolean", Base: "bool", Kind: gateway.KindBool})
)

func table(columns ...gateway.Column) *gateway.Table {
	return &gateway.Table{TableName: gateway.TableName{Schema: "public", Name: "flags"}, Engine: gateway.Postgres, Key: []int{0}, Columns: columns}
}

func row(on string) gateway.Row { return gateway.Row{{Data: []byte("1")}, {Data: []byte(on)}} }

func encode(t *testing.T, codec format.Codec, change gateway.Change) []byte {
	t.Helper()
	change.Table, change.Position.Generation = flags, 1
	line, err := codec.AppendChange(t.Context(), nil, &change, format.Route{Lanes: 1})
	if err == nil {
		_, err = canaljson.NewDecoder().Decode(t.Context(), line)
	}
	if err != nil {
		t.Fatal(err)
	}
	return line
}

func TestOptionsChangeSpellingsOnlyWhenSet(t *testing.T) {
	keyOnly := gateway.Row{{Data: []byte("1")}, {Presence: gateway.Absent}}
	for _, c := range []struct {
		option  string
		change  gateway.Change
		off, on string
	}{
		{"pad_deletes", gateway.Change{Op: gateway.OpDelete, Before: keyOnly}, `"data":[{"id":"1"}]`, `"data":[{"id":"1","on":null}]`},
		{"pad_deletes", gateway.Change{Op: gateway.OpUpdate, Before: keyOnly, After: row("t")}, `"old":[{}]`, `"old":[{}]`},
		{
			"boolean_words", gateway.Change{Op: gateway.OpUpdate, Before: row("f"), After: row("t")},
			`[{"id":"1","on":"1"}],"old":[{"on":"0"}]`, `[{"id":"1","on":"true"}],"old":[{"on":"false"}]`,
		},
		{"mysql_ddl", gateway.Change{Op: gateway.OpTruncate}, `TRUNCATE TABLE \"public\".\"flags\"`, "TRUNCATE TABLE `public`.`flags`"},
		{"mysql_ddl", gateway.Change{Op: gateway.OpDDL, Previous: table(id)}, `ADD COLUMN \"on\" boolean`, "ALTER TABLE `public`.`flags` ADD COLUMN `on` tinyint(1)"},
		{"enable_tidb_extension", gateway.Change{Op: gateway.OpRead, After: row("t")}, `"old":null,"_sluice"`, `"old":null,"_tidb":{"commitTs":1},"_sluice"`},
	} {
		for setting, want := range map[string]string{"": c.off, "false": c.off, "true": c.on} {
			codec := canaljson.New(format.Settings{Options: format.Options{c.option: setting}})
			if got := encode(t, codec, c.change); !strings.Contains(string(got), want) {
				t.Errorf("%s = %q: %s is not in %s", c.option, setting, want, got)
			}
		}
	}
}

func TestNoCommitTsFallsBelowAWatermark(t *testing.T) {
	settings := format.Settings{Options: format.Options{"enable_tidb_extension": "true"}}
	ts := func(line []byte) uint64 {
		var flat struct {
			TiDB struct{ CommitTs, WatermarkTs uint64 } `json:"_tidb"`
		}
		if err := json.Unmarshal(line, &flat); err != nil {
			t.Fatal(err)
		}
		return flat.TiDB.CommitTs + flat.TiDB.WatermarkTs
	}
	commit := func(codec format.Codec, place uint64, millis int64) uint64 {
		return ts(encode(t, codec, gateway.Change{
			Op: gateway.OpCreate, After: row("t"), Position: gateway.Position{Place: place}, Transaction: &gateway.Transaction{CommitMicros: millis * 1000},
		}))
	}
	codec := canaljson.New(settings)
	first := commit(codec, 1, 5000)
	watermark := ts(codec.AppendControl(nil, format.Control{Kind: format.Resolved, Lanes: 1}))
	settings.State = codec.State()
	second := commit(codec, 2, 4000) // the clock has stepped back
	if resent := commit(canaljson.New(settings), 2, 4000); first != 5000<<18 || watermark <= first || second < watermark || resent != second {
		t.Errorf("got %d, the watermark %d, then %d, resent as %d", first, watermark, second, resent)
	}
	if state := canaljson.New(format.Settings{}).State(); state != nil {
		t.Errorf("without the extension there is the state %x", state)
	}
}
