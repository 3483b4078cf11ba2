package txn

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
)

func TestGroupsAreCopiedAndCounted(t *testing.T) {
	var g TxnGenerator
	group := make([]byte, 1000)
	change := gateway.Change{Op: gateway.OpCreate, Transaction: &gateway.Transaction{}, After: gateway.Row{}, Group: group}
	var got string
	note := func(transaction *Transaction) {
		for _, e := range transaction.Events {
			got += string(e.Change.Group[:1])
		}
	}
	for i, digit := range strings.Split("123456", "") {
		copy(group, digit)
		change.Position.Index++
		if g.Append(&change, 0); i == 2 {
			if size := g.Size(); size < 3*len(group) {
				t.Errorf("three groups of %d bytes count as %d", len(group), size)
			}
			note(g.Spill())
		}
	}
	if note(g.Split(change.Position)[0]); got != "123456" {
		t.Errorf("got the groups %s", got)
	}
}
