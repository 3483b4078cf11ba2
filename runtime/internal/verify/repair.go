package verify

import (
	"bytes"
	"context"

	"github.com/sluice/sluice/internal/state/ledger"
)

// repairKeys is about the most keys in one request.
const repairKeys = 5000

// repair has the carried keys sent again, and then compares them once more.
func (v *verifier) repair(ctx context.Context, set *records) error {
	err := batches(ctx, v, set, "repairing", repairKeys, suspects, func(t *table, keys []ledger.Suspect) error {
		return v.Repair(ctx, t.name(), keys)
	})
	if err == nil {
		err = v.each(ctx, set, "repairing", func(e *entry) error {
			e.table.result.Repaired++
			return nil
		})
	}
	if err != nil {
		return err
	}
	return v.decide(ctx, set, false, func(e *entry, found verdict) error {
		// A key that does not rest has been sent anew, by its own changes.
		if found != undecided || e.table.blocked != nil {
			e.table.result.Repaired--
		}
		return nil
	})
}

// suspects has one for each group that holds the key, or one for none.
func suspects(e *entry) []ledger.Suspect {
	key := splitKey(e.key)
	if len(e.held) == 0 {
		return []ledger.Suspect{{Key: key}}
	}
	var all []ledger.Suspect
	for _, held := range e.held {
		suspect := ledger.Suspect{Key: key, Held: true}
		if len(held.group) > 0 {
			suspect.Group = bytes.Clone(held.group)
		}
		all = append(all, suspect)
	}
	return all
}
