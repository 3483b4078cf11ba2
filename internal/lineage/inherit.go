package lineage

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

func (t *Tracker) copyFromLookalikes(heir *table) {
	for _, from := range t.all() {
		// A server may have the same tables in many databases that are not selected.
		near := len(t.tables) < mostSpare || from.Name.Schema == heir.Name.Schema || t.selection.Captures(heir.Name)
		if from != heir && near && t.resembles(heir, from) {
			t.copyFrom(heir, from)
		}
	}
}

// noteLookalikes remembers the tables that look like copies and are not new, so that a reset does not take them for new ones.
func (t *Tracker) noteLookalikes(first source.Catalog, isNew IsNew) {
	ruled := t.all()
	for _, captured := range first.Tables {
		name, id := captured.Table.TableName, captured.ID()
		if len(ruled) == 0 || t.find(id, name) != nil || isNew(name, id) {
			continue
		}
		tb := t.fresh(id, name, namesOf(captured.Table))
		for _, from := range ruled {
			if !t.resembles(tb, from) {
				continue
			}
			if _, hidden := t.copied(tb, from); len(hidden) > 0 {
				t.add(tb)
				t.warn("if they hold the same values, hide them in a table block of its own",
					"table %s looks like a copy of %s, but is not new, so no rule hides its columns %q", name, from.Name, hidden)
			}
		}
	}
}

// succeed gives a table the rules of those whose name it has taken.
func (t *Tracker) succeed(heir *table, earlier []*table) {
	for _, from := range earlier {
		if from.Left == heir.Name {
			from.Left = gateway.TableName{}
			t.changed[recordOf(from)] = true
		} else {
			t.remove(from)
		}
		if from != heir {
			t.replace(heir, from)
		}
	}
}
