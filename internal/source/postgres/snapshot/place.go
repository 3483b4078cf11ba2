package snapshot

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// place is a bound of a table without a key: a ctid in a part's file. Places are in the order of OIDs, and then of ctids.
type place struct {
	part
	block, item uint32
	// blocks is the file's size when planning came to it. What lies beyond was written later, so the log has it.
	blocks uint32
}

const placeFormat = "%d/%d (%d,%d) of %d"

func (p place) key() gateway.Key {
	return gateway.Key{fmt.Appendf(nil, placeFormat, p.oid, p.file, p.block, p.item, p.blocks)}
}

// parsePlace returns the zero place, which lies before all parts, for a key that is none.
func parsePlace(key gateway.Key) (p place, ok bool) {
	if len(key) != 1 {
		return place{}, false
	}
	if _, err := fmt.Sscanf(string(key[0]), placeFormat, &p.oid, &p.file, &p.block, &p.item, &p.blocks); err != nil {
		return place{}, false
	}
	return p, true
}

// narrow drops the parts that lie outside the split.
func (s *scan) narrow() error {
	after, _ := parsePlace(s.split.Range.After)
	through, bounded := parsePlace(s.split.Range.Through)
	if len(s.parts) == 1 && s.parts[0].oid == s.table.def.OID {
		// Another table may have taken the name.
		if oid := s.parts[0].oid; after.oid != 0 && after.oid != oid || bounded && through.oid != oid {
			return fmt.Errorf("%w: %s", source.ErrRewritten, s.table.def.Name)
		}
	}
	s.parts = slices.DeleteFunc(s.parts, func(p part) bool { return p.oid < after.oid || bounded && p.oid > through.oid })
	return nil
}

// between returns the conditions of a range within one part. A part without a bound in it is read whole, whatever its file.
func (s *scan) between(from *origin, r gateway.Range, args *parameters) ([]string, error) {
	after, _ := parsePlace(r.After)
	through, _ := parsePlace(r.Through)
	if after.oid == from.oid && after.file != from.file || through.oid == from.oid && through.file != from.file {
		return nil, fmt.Errorf("%w: %s", source.ErrRewritten, s.table.def.Name)
	}
	compare := func(operator string, block, item uint32) string {
		return "ctid " + operator + " " + args.add(fmt.Appendf(nil, "(%d,%d)", block, item), "pg_catalog.tid")
	}
	if after.oid != from.oid {
		after = place{} // even a whole part gets a condition, since a plain scan may begin anywhere
	}
	conditions := []string{compare(">", after.block, after.item)}
	if through.oid == from.oid {
		conditions = append(conditions, compare("<=", through.block, through.item))
	} else if after.oid == from.oid {
		conditions = append(conditions, compare("<", after.blocks, 0))
	}
	return conditions, nil
}

// placeAfter returns the place of the split's nth row, or nil if no row follows that one.
func (s *scan) placeAfter(ctx context.Context, n int) (gateway.Key, error) {
	after, _ := parsePlace(s.split.Range.After)
	var bound place
	rows := 0
	for _, p := range s.parts {
		var ctid string
		what := selection{columns: []string{"ctid"}, within: s.split.Range, limit: max(n+1-rows, 2)}
		from, err := s.selectFrom(ctx, p, what, func(values [][]byte) error {
			if rows++; rows == n {
				ctid = string(values[0])
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if ctid != "" {
			if _, err := fmt.Sscanf(ctid, "(%d,%d)", &bound.block, &bound.item); err != nil {
				return nil, fmt.Errorf("the server answered with ctid %q", ctid)
			}
			bound.part, bound.blocks = from.part, max(from.blocks, bound.block+1)
			if after.oid == from.oid {
				bound.blocks = after.blocks
			}
		}
		if rows > n {
			return bound.key(), nil
		}
	}
	return nil, nil
}

// lastPlace returns the end of the last part that has a row of the split's range.
func (s *scan) lastPlace(ctx context.Context) (gateway.Key, error) {
	for _, p := range slices.Backward(s.parts) {
		found := false
		from, err := s.selectFrom(ctx, p, selection{within: s.split.Range, limit: 1}, func([][]byte) error {
			found = true
			return nil
		})
		if err != nil {
			return nil, err
		}
		if through, _ := parsePlace(s.split.Range.Through); found && through.oid == p.oid {
			return s.split.Range.Through, nil
		}
		if found {
			return place{part: from.part, block: from.blocks, blocks: from.blocks}.key(), nil
		}
	}
	return nil, nil
}
