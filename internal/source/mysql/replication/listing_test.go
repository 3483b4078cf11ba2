package replication

import (
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/selection"
)

func TestALookDoesNotBringBackWhatWasDroppedDuringIt(t *testing.T) {
	name := gateway.TableName{Schema: "d", Name: "t"}
	found := selection.Found{Tables: []*catalog.Table{{Table: &gateway.Table{TableName: name}}}}
	for _, dropped := range []gateway.TableName{name, {Schema: "d"}} {
		var l listing
		l.beginLook()
		l.outdate(dropped, true)
		if l.endLook("server", found); l.has(name) {
			t.Errorf("it is listed after %s was dropped", dropped)
		}
		l.beginLook()
		if l.endLook("server", found); !l.has(name) {
			t.Error("the next look does not list it")
		}
	}
}
