package verify

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// repairKeys is about the most keys in one request.
const repairKeys = 5000

// repair has the carried keys sent again, and then compares them once more.
func (v *verifier) repair(ctx context.Context, set *records) error {
	err := batches(ctx, v, set, "repairing", repairKeys, suspects, func(t *table, keys []ledger.Suspect) error {
		if slices.ContainsFunc(v.book.Jobs, func(job *ledger.Job) bool { return job.Table == t.name() && job.Active() && job.Held }) {
			return &gateway.Problem{
				Err: errors.New("a repair would wait for its snapshot, which is paused"), Fix: "run `sluice snapshot` with --resume or --cancel, and then this again",
			}
		}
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
