package verify

import (
	"bytes"
	"slices"
)

// verdict is how a key compares. The names are those of the report.
type verdict string

const (
	same      verdict = ""
	missing   verdict = "missing"
	extra     verdict = "extra"
	different verdict = "different"
	undecided verdict = "undecided"
)

// entry is all that is known of one key.
type entry struct {
	table *table
	label []byte
	// key is as gateway.Table.AppendKey spells it, or empty if only the sink has told of it.
	key     []byte
	carried bool
	// row has no digest if the table lacks the key.
	row image
	// held has the newest event of each group in which consumers have the key.
	held []event
	// arrival is the latest among the newest events of all its groups, deletes included, or 0 if it has had none.
	arrival uint64
}

// apply takes the key's events by group and position, and does as a consumer would.
func (e *entry) apply(next event) {
	if e.table.cleared.covers(next.lane, next.position) {
		return
	}
	if n := len(e.held); n == 0 || !bytes.Equal(e.held[n-1].group, next.group) {
		e.dropDeleted()
		e.held = append(e.held, event{image: image{group: bytes.Clone(next.group)}})
	}
	last := &e.held[len(e.held)-1]
	if last.position == next.position {
		return
	}
	for i := 0; i < len(next.digest) && len(last.digest) > 0; i += hashBytes {
		if hash := next.digest[i : i+hashBytes]; isUnavailable(hash) {
			copy(hash, last.digest[i:])
		}
	}
	next.image = image{last.group, append(last.digest[:0], next.digest...)}
	*last = next
}

// dropDeleted ends the last group.
func (e *entry) dropDeleted() {
	if n := len(e.held); n > 0 {
		if e.arrival = max(e.arrival, e.held[n-1].arrival); len(e.held[n-1].digest) == 0 {
			e.held = e.held[:n-1]
		}
	}
}

func (e *entry) judge() (result verdict) {
	t, held := e.table, e.held
	if !t.judged[extra] { // then what it left in other groups is no fault either
		held = slices.DeleteFunc(slices.Clone(held), func(h event) bool { return !bytes.Equal(h.group, e.row.group) })
	}
	switch inTable := len(e.row.digest) > 0; {
	case !inTable && len(held) > 0:
		result = extra
	case !inTable:
	case len(held) == 0 && (t.result.Whole || e.carried || e.arrival > 0):
		result = missing
	case len(held) == 0:
	case len(held) > 1 || !bytes.Equal(held[0].group, e.row.group) || e.differing(&held[0]) != nil:
		result = different
	}
	if !t.judged[result] {
		return same
	}
	return result
}

// differing returns the places in the digest of the columns that are not as in the table.
func (e *entry) differing(held *event) (places []int) {
	if bytes.Equal(held.digest, e.row.digest) {
		return nil
	}
	for i := 0; i < len(e.row.digest); i += hashBytes {
		theirs, ours := held.digest[i:i+hashBytes], e.row.digest[i:i+hashBytes]
		// An unchanged value may have come in an event that the sink no longer has.
		unknown := isUnavailable(theirs) && !e.table.result.Whole || isUnavailable(ours)
		if !unknown && !bytes.Equal(theirs, ours) {
			places = append(places, i/hashBytes)
		}
	}
	return places
}
