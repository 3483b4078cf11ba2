package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// Publishing takes SHARE UPDATE EXCLUSIVE, which reads and writes pass even
// while it is being waited for. It does hold up DDL, so waits are short.
const (
	// hastyLock is for a statement that holds other tables' locks while it waits.
	hastyLock = "50ms"
	// patientLock outlasts the default deadlock_timeout, after which an autovacuum gives way.
	patientLock = "1500ms"
	// lockBudget bounds the time that one Capture spends on locked tables.
	lockBudget         = 5 * time.Second
	tablesPerStatement = 500
)

// Capture makes the publication follow the selected tables, and lists them.
func (s *Source) Capture(ctx context.Context, owner string) (source.Catalog, error) {
	s.captureMu.Lock()
	defer s.captureMu.Unlock()
	v, err := s.surveyOwn(ctx, owner)
	if err != nil {
		return source.Catalog{}, err
	}
	changed, busy, err := s.reconcile(ctx, v)
	if err == nil && changed {
		v, err = s.surveyOwn(ctx, owner)
	}
	if err != nil {
		return source.Catalog{}, err
	}
	published := slices.DeleteFunc(slices.Clone(v.selected), func(r *relation) bool { return r.flaw != nil || r.membership == 0 })
	if err := s.awaitEarlierWriters(ctx, v, published); err != nil {
		return source.Catalog{}, err
	}
	catalog := source.Catalog{Findings: slices.Concat(v.findings(), v.publication.findings(), busy)}
	for _, r := range v.selected {
		if r.flaw != nil {
			continue
		}
		table := source.Captured{Table: r.def.shape(v.types), Pending: true}
		if a := s.arrivals[r.identity()]; a != nil {
			table.Pending = a.pending || len(a.writers) > 0
			if !a.pending { // being admitted may change it
				table.Identity = r.identity()
			}
			if len(a.writers) > 0 {
				catalog.Findings = append(catalog.Findings, finding(gateway.Warning, "it is read once they end; backend_xid in pg_stat_activity says whose they are",
					"table %s waits for transactions that wrote to it before it was published: %v", r.name, a.writers))
			} else if a.pending {
				catalog.Findings = append(catalog.Findings, locked(r, "is not captured yet"))
			}
		}
		for _, leaf := range r.leaves() {
			table.EstimatedRows += leaf.def.rows
		}
		catalog.Tables = append(catalog.Tables, table)
	}
	return catalog, nil
}

// surveyOwn is a survey that fails unless the publication still serves the owner.
func (s *Source) surveyOwn(ctx context.Context, owner string) (*survey, error) {
	v, err := s.survey(ctx, s.config.Tables, s.config.ExcludeTables)
	switch {
	case err != nil:
		return nil, err
	case v.server.standby:
		return nil, errStandby
	case !v.publication.exists:
		return nil, v.publication.dropped()
	case v.publication.anothers(owner):
		return nil, takenOver(s.config.Slot)
	}
	return v, source.Refusal(v.publication.findings())
}

// reconcile adds and drops tables in a managed publication. It returns a warning for each that was locked.
func (s *Source) reconcile(ctx context.Context, v *survey) (changed bool, busy []gateway.Finding, err error) {
	if !v.publication.managed {
		return false, nil, nil
	}
	var add, drop []*relation
	keep := map[*relation]bool{}
	for _, r := range v.selected {
		// A table that was renamed and renamed back has a gap, and needs a new identity.
		_, gap := s.skipped.Load(r.oid)
		switch {
		case r.flaw != nil:
		case r.membership == 0 || gap:
			add = append(add, r)
		default:
			keep[r] = true
		}
	}
	for _, r := range v.relations {
		if r.membership != 0 && !keep[r] {
			drop = append(drop, r)
		}
	}
	e := edit{source: s, publication: &v.publication, deadline: time.Now().Add(lockBudget)}
	if err := e.apply(ctx, "DROP", drop); err != nil {
		return false, nil, err
	}
	// A partition cannot be sent under its own name while a table above it is still published.
	add = slices.DeleteFunc(add, func(r *relation) bool {
		return r.membership != 0 || r.ancestor(func(a *relation) bool { return a.membership != 0 }) != nil
	})
	if err := e.apply(ctx, "ADD", add); err != nil {
		return false, nil, err
	}
	return e.changed, e.busy, nil
}

// edit is one round of changes to a managed publication.
type edit struct {
	source      *Source
	publication *publication
	deadline    time.Time

	changed bool
	busy    []gateway.Finding
}

// apply adds or drops tables in few statements, and halves one that meets a lock to get the other tables through.
func (e *edit) apply(ctx context.Context, verb string, tables []*relation) error {
	if len(tables) == 0 {
		return nil
	}
	if len(tables) <= tablesPerStatement {
		err := e.try(ctx, verb, tables)
		if !contended(err) {
			return err
		}
		if len(tables) == 1 || time.Now().After(e.deadline) {
			e.postpone(verb, tables)
			return nil
		}
	}
	if err := e.apply(ctx, verb, tables[:len(tables)/2]); err != nil {
		return err
	}
	return e.apply(ctx, verb, tables[len(tables)/2:])
}

func (e *edit) try(ctx context.Context, verb string, tables []*relation) error {
	p := e.publication
	names := make([]string, len(tables))
	next := p.mark
	next.Arriving = slices.Clone(next.Arriving)
	for i, r := range tables {
		names[i] = "ONLY " + quote(r.name.Schema, r.name.Name)
		if verb == "ADD" {
			next.Arriving = append(next.Arriving, r.oid)
		}
	}
	timeout := hastyLock
	if len(tables) == 1 && time.Now().Before(e.deadline) {
		timeout = patientLock
	}
	err := e.source.alter(ctx, timeout, "ALTER PUBLICATION "+p.sql+" "+verb+" TABLE "+strings.Join(names, ", "), p.commentSQL(next))
	if err != nil {
		return fmt.Errorf("alter publication %s: %w", p.sql, err)
	}
	p.mark, e.changed = next, true
	for _, r := range tables {
		e.source.skipped.Delete(r.oid)
		if verb == "ADD" {
			e.source.log.Debug("published a table", "table", r.name.String())
			continue
		}
		r.membership = 0
		if r.flaw != nil {
			e.source.log.Warn("took a table out of the publication", "table", r.name.String(), "reason", r.flaw.Err.Error(), "fix", r.flaw.Fix)
		}
	}
	return nil
}

func (e *edit) postpone(verb string, tables []*relation) {
	state := map[string]string{"ADD": "is not published yet", "DROP": "is still published"}[verb]
	for _, r := range tables {
		e.busy = append(e.busy, locked(r, state))
	}
}

func locked(r *relation, state string) gateway.Finding {
	return finding(gateway.Warning, "Sluice tries again in a few seconds; pg_locks says who holds the lock",
		"table %s %s, because it is locked by DDL or maintenance", r.name, state)
}

// contended reports whether a statement failed because someone is altering one of its tables, or has just done so.
func contended(err error) bool {
	return slices.Contains([]string{codeLockNotAvailable, codeDeadlock, codeNoTable, codeNoSchema, codeUndefinedObject, codeDuplicateObject}, sqlState(err))
}

// Describe returns the selected tables that can be captured.
func (s *Source) Describe(ctx context.Context) ([]*gateway.Table, error) {
	v, err := s.survey(ctx, s.config.Tables, s.config.ExcludeTables)
	if err != nil {
		return nil, err
	}
	var tables []*gateway.Table
	for _, r := range v.selected {
		if r.flaw == nil {
			tables = append(tables, r.def.shape(v.types))
		}
	}
	return tables, nil
}

// Discover lists the tables that could be captured as they are.
func (s *Source) Discover(ctx context.Context) ([]gateway.TableName, []gateway.Finding, error) {
	all, err := gateway.ParsePattern("*.*")
	if err != nil {
		return nil, nil, err
	}
	v, err := s.survey(ctx, gateway.Patterns{all}, nil)
	if err != nil {
		return nil, nil, err
	}
	var names []gateway.TableName
	var findings []gateway.Finding
	for _, r := range v.selected {
		if r.flaw == nil {
			r.flaw = v.server.judgeAccess(r.def)
		}
		if r.flaw == nil {
			names = append(names, r.name)
		} else {
			findings = append(findings, r.finding(r.flaw))
		}
	}
	return names, findings, nil
}
