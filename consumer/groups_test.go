package consumer_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
)

func fileOf(t *testing.T, steps ...string) consumer.Source {
	path := filepath.Join(t.TempDir(), "changes")
	for _, step := range steps {
		appendTo(t, path, line(step))
	}
	return consumer.File(path)
}

func TestARowIsKnownByGroupAndKey(t *testing.T) {
	moved := []string{"1 c 5.2 key=a group=null", "0 d 5.1 key=a group=1", "0 r 4+1 key=a group=1", "1 c 5.2 key=a group=null", "0 d 5.1 key=a group=1"}
	for _, c := range []struct {
		name  string
		mode  gateway.Mode
		steps []string
		want  string
	}{
		{"the delete comes last", "", moved, "c5.2 d5.1"},
		{"no key", "", []string{"1 c 6.1 group=2", "0 c 5.1 group=1", "1 c 6.1 group=2"}, "c6.1 c5.1"},
		{"a number is not its text", "", []string{`1 c 5.2 key=a group="1"`, "0 d 5.1 key=a group=1"}, "c5.2 d5.1"},
		{"a transaction puts the delete first", gateway.TxnConsistent,
			[]string{"0 c 5.2 key=a group=2 count=2", "0 resolved 5.2", "1 d 5.1 key=a group=1 count=2"}, "d5.1 c5.2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := recorder{Options: consumer.Options{Mode: c.mode}}
			r.want(t, fileOf(t, c.steps...), c.want)
		})
	}
	var r recorder
	invoke(t, must(consumer.NewTrigger(t.Context(), r.Options, r.handle)), "q", moved...)
	if got := strings.Join(r.got, " "); got != "c5.2 d5.1" {
		t.Errorf("a trigger gave %s", got)
	}
}

func TestStoredKeysWithoutAGroupAreAsReleased(t *testing.T) {
	store := mapStore{}
	r := recorder{Options: consumer.Options{Store: store}}
	r.want(t, fileOf(t, "0 c 5.1 key=a", "0 c 6.1", "0 c 7.1 key=a group=[1]"), "c5.1 c6.1 c7.1")
	if got, want := slices.Sorted(maps.Keys(store)), []string{`s.t`, `s.t {"id":"a"}`, `s.t {"id":"a"} in [1]`}; !slices.Equal(got, want) {
		t.Errorf("the store has %q, want %q", got, want)
	}
}

// Rows move among three groups, whose lanes are read in any order, by readers that
// forget all but their checkpoint. The copy by key follows the rule of Event.Group.
func TestCopiesEndEqualWhileRowsChangeGroup(t *testing.T) {
	type row struct {
		group    string
		position gateway.Position
	}
	for seed := range uint64(100) {
		random, table, lanes := rand.New(rand.NewPCG(seed, 0)), map[string]string{}, make([][]string, 3)
		for place := 1; place <= 20; place++ {
			key, group := fmt.Sprint(random.IntN(3)), fmt.Sprint(random.IntN(4)) // group 3 stands for a delete
			send := func(op, group string, index int) {
				lanes[group[0]-'0'] = append(lanes[group[0]-'0'], fmt.Sprintf("%s %s %d.%d key=%s group=%[1]s", group, op, place, index, key))
			}
			if old, ok := table[key]; ok {
				send("d", old, 1)
			}
			if delete(table, key); group != "3" {
				table[key] = group
				send("c", group, 2)
			}
		}

		byKey, byGroupAndKey := map[string]row{}, map[[2]string]bool{}
		options := consumer.Options{Mode: []gateway.Mode{gateway.LowLatency, gateway.DDLConsistent}[seed%2], StopAtEnd: true}
		apply := func(_ context.Context, batch consumer.Batch) error {
			for _, e := range batch.Events {
				key := e.Key["id"].(string)
				byGroupAndKey[[2]string{string(e.Group), key}] = e.Op != gateway.OpDelete
				switch {
				case e.Position.Compare(byKey[key].position) < 0:
				case e.Op == gateway.OpDelete:
					delete(byKey, key)
				default:
					byKey[key] = row{string(e.Group), e.Position}
				}
			}
			options.Checkpoint = batch.Checkpoint
			return nil
		}
		path := filepath.Join(t.TempDir(), "changes")
		for sent := make([]int, 3); len(lanes[0])+len(lanes[1])+len(lanes[2]) > sent[0]+sent[1]+sent[2]; {
			var text string
			for range 3 {
				lane := random.IntN(3)
				from := max(sent[lane]-random.IntN(3), 0) // a resend
				sent[lane] = min(sent[lane]+random.IntN(8), len(lanes[lane]))
				for _, step := range lanes[lane][from:sent[lane]] {
					text += line(step)
				}
			}
			appendTo(t, path, text)
			if err := consumer.Read(t.Context(), consumer.File(path), options, apply); err != nil {
				t.Fatal(err)
			}
		}
		if !maps.EqualFunc(byKey, table, func(r row, group string) bool { return r.group == group }) {
			t.Fatalf("seed %d: the copy by key has %v, and the table %v", seed, byKey, table)
		}
		for name, present := range byGroupAndKey {
			if present != (table[name[1]] == name[0]) {
				t.Fatalf("seed %d: the copy by group and key has %v, and the table %v", seed, byGroupAndKey, table)
			}
		}
	}
}
