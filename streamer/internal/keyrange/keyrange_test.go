package keyrange

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

var table = parttest.Table("t", "id")

func key(text string) gateway.Key { return gateway.Key{[]byte(text)} }

func TestARangeHasItsUpperBoundButNotItsLower(t *testing.T) {
	for want, within := range map[string]gateway.Range{
		"1234": {},
		"12":   {Through: key("2")},
		"34":   {After: key("2")},
		"23":   {After: key("1"), Through: key("3")},
	} {
		var changes []gateway.Change
		for _, id := range "1234" {
			changes = append(changes, gateway.Change{Table: table, After: parttest.Row(string(id))})
		}
		kept, err := Within(t.Context(), &parttest.ByteOrder{}, gateway.Split{Table: table, Range: within}, table, changes)
		parttest.Must(t, err)
		got := ""
		for _, change := range kept {
			got += string(change.After[0].Data)
		}
		parttest.Equal(t, "the keys", got, want)
	}
}

func TestAChangeOfAnotherShapeCannotBePlaced(t *testing.T) {
	changes := []gateway.Change{{Table: parttest.Table("t", "other"), After: parttest.Row("1")}}
	if _, err := Within(t.Context(), nil, gateway.Split{Table: table}, table, changes); !errors.Is(err, ErrKeyChanged) {
		t.Fatalf("got %v", err)
	}
}

func TestADatabaseThatStaysAwayIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := &parttest.ByteOrder{Err: errors.New("away")}
		if _, err := Rank(t.Context(), order, table, nil, nil); !errors.Is(err, order.Err) || order.Calls != rankTries {
			t.Fatalf("got %v after %d tries", err, order.Calls)
		}
	})
}
