package consumer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// line spells a step in the json format. A step is "LANE OP PLACE.INDEX [NAME=VALUE]...", and PLACE+N lies after
// the transaction. The names are key, group, row, count (which makes it part of a transaction), fragment, column, sweep (a PLACE), generation and lanes.
func line(step string) string {
	fields := strings.Fields(step)
	with := map[string]string{"generation": "1", "lanes": "2"}
	for _, field := range fields[3:] {
		name, value, _ := strings.Cut(field, "=")
		with[name] = value
	}
	number := func(text string) uint64 { n, _ := strconv.ParseUint(text, 10, 64); return n }
	place, index, inside := strings.Cut(fields[2], ".")
	position := gateway.Position{Generation: number(with["generation"]), Place: number(place), Index: number(index)}
	if !inside {
		place, index, _ = strings.Cut(fields[2], "+")
		position = gateway.Between(position.Generation, number(place), number(index))
	}
	own := map[string]any{"id": fields[2], "position": position, "lane": number(fields[0]), "fragment": number(with["fragment"])}
	if row, ok := with["row"]; ok {
		own["id"] = position.String() + "-" + row
	}
	event := map[string]any{"sluice": own, "source": map[string]string{"schema": "s", "table": "t"}}
	switch op := fields[1]; op {
	case "resolved":
		own["kind"], own["lanes"] = op, number(with["lanes"])
	case "ddl":
		own["kind"], own["lanes"], event["columns"] = op, number(with["lanes"]), []consumer.Column{{Name: with["column"]}}
	case "snapshot_begin", "snapshot_end":
		own["kind"], own["lanes"] = op, number(with["lanes"])
		if op == "snapshot_end" {
			own["rows"] = 1
		}
		if below, ok := with["sweep"]; ok {
			own["sweep_below"] = gateway.Between(position.Generation, number(below), 1)
		}
	case "t":
		event["op"], own["lanes"] = op, number(with["lanes"])
	default:
		event["op"] = op
	}
	if key, ok := with["key"]; ok {
		own["key"] = map[string]string{"id": key}
	}
	if group, ok := with["group"]; ok {
		own["group"] = json.RawMessage(group)
	}
	if count, ok := with["count"]; ok {
		own["count"], event["transaction"] = number(count), map[string]string{"id": place}
	}
	text, _ := json.Marshal(event) // strings and integers cannot fail
	return string(text) + "\n"
}

// recorder notes what it is handed, and resumes where it left off.
type recorder struct {
	consumer.Options
	got []string
}

func (r *recorder) handle(_ context.Context, batch consumer.Batch) error {
	for _, e := range batch.Events {
		r.got = append(r.got, e.Op.String()+strings.TrimPrefix(e.ID, e.Position.String()))
	}
	r.Checkpoint = batch.Checkpoint
	return nil
}

func (r *recorder) read(t *testing.T, from consumer.Source) error {
	r.StopAtEnd, r.Log = true, slog.New(slog.NewTextHandler(t.Output(), nil))
	return consumer.Read(t.Context(), from, r.Options, r.handle)
}

func (r *recorder) want(t *testing.T, from consumer.Source, want string) {
	t.Helper()
	if err := r.read(t, from); err != nil || strings.Join(r.got, " ") != want {
		t.Errorf("got %q, want %q: %v", strings.Join(r.got, " "), want, err)
	}
}

func appendTo(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer file.Close()
		_, err = fmt.Fprint(file, text)
	}
	if err != nil {
		t.Fatal(err)
	}
}
