package lineage

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// shelf holds the lineages that are kept, by the names of their records.
type shelf struct {
	tables map[string]*table
	// changed has the records that may differ from saved, which is what was last handed out.
	changed map[string]bool
	saved   map[string]string
}

func newShelf(stored []*table) shelf {
	s := shelf{tables: map[string]*table{}, changed: map[string]bool{}, saved: map[string]string{}}
	for _, tb := range stored {
		s.tables[recordOf(tb)], s.saved[recordOf(tb)] = clone(tb), string(ledger.Encode(tb))
	}
	return s
}

// takeChanges returns the records as for News.
func (s *shelf) takeChanges() (now, whenPassed map[string][]byte) {
	if len(s.changed) == 0 {
		return nil, nil
	}
	now, whenPassed = map[string][]byte{}, map[string][]byte{}
	for record := range s.changed {
		tb := s.tables[record]
		if tb == nil {
			if _, stored := s.saved[record]; stored {
				whenPassed[record] = nil
			}
			delete(s.saved, record)
			continue
		}
		switch data := ledger.Encode(tb); {
		case string(data) == s.saved[record]:
		case tb.ID != 0: // what is known of a number holds at any place in the log
			now[record], s.saved[record] = data, string(data)
		default:
			whenPassed[record], s.saved[record] = data, string(data)
		}
	}
	clear(s.changed)
	return now, whenPassed
}

// all returns the lineages in an order that does not vary.
func (s *shelf) all() []*table {
	tables := make([]*table, 0, len(s.tables))
	for _, record := range slices.Sorted(maps.Keys(s.tables)) {
		tables = append(tables, s.tables[record])
	}
	return tables
}

// find returns nil for a name whose table is gone. A number stays that of its table.
func (s *shelf) find(id uint32, name gateway.TableName) *table {
	if len(s.tables) == 0 {
		return nil
	}
	if tb := s.tables[ledger.LineageRecord(id, name)]; tb != nil && (id != 0 || alive(tb)) {
		return tb
	}
	return nil
}

func (s *shelf) add(tb *table) {
	s.tables[recordOf(tb)], s.changed[recordOf(tb)] = tb, true
}

func (s *shelf) remove(tb *table) {
	if s.tables[recordOf(tb)] == tb {
		delete(s.tables, recordOf(tb))
		s.changed[recordOf(tb)] = true
	}
}

// vacated returns, by name, the tables whose name another may have taken.
func (s *shelf) vacated() map[gateway.TableName][]*table {
	vacated := map[gateway.TableName][]*table{}
	for _, tb := range s.tables {
		if tb.Left.Name != "" {
			vacated[tb.Left] = append(vacated[tb.Left], tb)
		}
		if !alive(tb) {
			vacated[tb.Name] = append(vacated[tb.Name], tb)
		}
	}
	return vacated
}

func clone(tb *table) *table {
	cloned := *tb
	cloned.Columns = nil
	for _, c := range tb.Columns {
		own := *c
		own.Formerly = slices.Clone(c.Formerly)
		cloned.Columns = append(cloned.Columns, &own)
	}
	return &cloned
}

// pass notes that no change after a position has the columns that the relation has dropped.
func (s *shelf) pass(tb *table, r *source.Relation, at gateway.Position) {
	for _, a := range r.Attributes {
		if c := numbered(tb, a.Number); c != nil && a.Name == "" && c.PassedAt == (gateway.Position{}) {
			c.Dropped, c.PassedAt, s.changed[recordOf(tb)] = true, at, true
		}
	}
}
