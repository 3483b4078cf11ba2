package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/lineage"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/runtime/internal/sink"
)

const (
	// previewBound is the most rows of one table that a preview reads.
	previewBound = 10_000
	// previewStateTimeout is how long a preview waits for the state, which it can do without.
	previewStateTimeout = 3 * time.Second
)

// Preview writes to w, as one JSON object a line, what the named sink, or each if that is "", would send
// for up to so many existing rows of each matching table. It needs only the source, and changes nothing.
//
// The findings say how many rows were read and passed, what is wrong with the rules, and which tables were withheld.
func (p *Pipeline) Preview(ctx context.Context, w io.Writer, sinkName string, tables gateway.Pattern, rows int) ([]gateway.Finding, error) {
	found, err := p.describe(ctx)
	if err != nil {
		return nil, err
	}
	book, findings := p.bookAtHand(ctx)
	chosen := *p.config
	chosen.Sinks = slices.DeleteFunc(slices.Clone(chosen.Sinks), func(s gateway.Sink) bool { return sinkName != "" && s.Name != sinkName })
	shaping := p.shaping()
	checks := lineage.Check(&chosen, shaping, book, found)

	v := preview{Pipeline: p, out: w, rows: max(rows, 1), trackers: lineage.Open(p.config, shaping, book, found), withheld: map[string]map[gateway.TableName]error{}}
	for _, config := range chosen.Sinks {
		v.withheld[config.Name] = v.trackers.Unaccounted(config.Name, book, found)
	}
	if server, ok := p.source.(folder); ok {
		tables = gateway.Patterns{tables}.FoldedWhen(server.FoldsNames)[0]
	}
	for i := 0; i < len(found.Tables) && err == nil; i++ {
		if name := found.Tables[i].Table.TableName; tables.Match(name) {
			err = v.table(ctx, found.Tables[i], slices.DeleteFunc(slices.Clone(chosen.Sinks), func(s gateway.Sink) bool { return !s.TakesTable(name) }))
		}
	}
	chosen.Source.Tables = append(slices.Clip(chosen.Source.Tables), tables) // so that a prefix under a pattern can be named
	if slices.ContainsFunc(source.WithMessages(source.Catalog{}, &chosen).Tables, func(messages source.Captured) bool {
		return tables.Match(messages.Table.TableName) && p.config.Source.Captures(messages.Table.TableName)
	}) {
		v.findings = append(v.findings, gateway.Finding{
			Level: gateway.OK, Subject: "tables", Message: "logical messages have no existing rows to show, so their blocks were only checked",
		})
	}
	if err == nil && v.findings == nil {
		err = &gateway.Problem{
			Err: fmt.Errorf("no table that matches %s can be captured and goes to a chosen sink", tables),
			Fix: "check its spelling, and the tables of the source and of the sink; `sluice check` says why a table cannot be captured",
		}
	}
	checks = slices.DeleteFunc(checks, func(check gateway.Finding) bool {
		metByRow := func(f gateway.Finding) bool { return strings.HasSuffix(check.Message, f.Message) }
		return check.Level == gateway.OK || slices.ContainsFunc(v.findings, metByRow)
	})
	return slices.Concat(findings, checks, v.findings), err
}

func (p *Pipeline) describe(ctx context.Context) (source.Catalog, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return p.source.Describe(ctx)
}

// bookAtHand returns an empty book if the state cannot be read.
func (p *Pipeline) bookAtHand(ctx context.Context) (*ledger.Book, []gateway.Finding) {
	ctx, cancel := context.WithTimeout(ctx, previewStateTimeout)
	defer cancel()
	book, _, err := ledger.Read(ctx, p.store)
	if err == nil {
		return book, nil
	}
	finding := gateway.Failed("state", err, "")
	finding.Level, finding.Fix = gateway.Warning, "the preview goes on without it, but then knows no renames that the rules have followed"
	return &ledger.Book{}, []gateway.Finding{finding}
}

// preview is one call of Preview.
type preview struct {
	*Pipeline
	out      io.Writer
	rows     int
	trackers *lineage.Trackers
	// withheld says, by sink, why some tables must not be shown.
	withheld map[string]map[gateway.TableName]error
	findings []gateway.Finding
}

// table reads a table once for all its sinks, and adds a finding for each. An error ends the whole preview.
func (v *preview) table(ctx context.Context, captured source.Captured, sinks []gateway.Sink) error {
	name := captured.Table.TableName
	view, unviewable := shape.RulesOf(v.config).View(captured.Table, v.trackers.Past(name, captured.Relation))
	var previews []*sink.Preview
	for _, config := range sinks {
		if err := cmp.Or(v.withheld[config.Name][name], unviewable); err != nil {
			finding := gateway.Failed(sink.Subject(config.Name), err, "")
			finding.Message = fmt.Sprintf("table %s is not shown: %s", name, finding.Message)
			v.findings = append(v.findings, finding)
			continue
		}
		one, err := sink.NewPreview(ctx, v.config, config, v.sinkEnv(), view.Table, v.rows)
		if err != nil {
			return err
		}
		defer one.Close()
		previews = append(previews, one)
	}
	if previews == nil {
		return nil
	}

	var buffer shape.Buffer
	whole, err := v.sample(ctx, captured, v.rows, func(row gateway.Row) (more bool) {
		row = view.Apply(&buffer, row)
		for _, one := range previews {
			more = one.Offer(ctx, row) || more
		}
		return more
	})
	if err != nil {
		v.findings = append(v.findings, gateway.Failed("tables", fmt.Errorf("read table %s: %w", name, err), "try again, or choose other tables"))
		return ctx.Err()
	}
	for _, one := range previews {
		if _, err := v.out.Write(one.Lines()); err != nil {
			return err
		}
		v.findings = append(v.findings, one.Finding(whole))
	}
	return nil
}

// sample passes a table's first rows to take, until that wants no more or the bound is reached, and reports
// whether those were all. A table with a key is read in ranges that grow, so the server does little more than is needed.
func (p *Pipeline) sample(ctx context.Context, captured source.Captured, size int, take func(gateway.Row) (more bool)) (whole bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	split := gateway.Split{Table: captured.Table}
	if captured.Relation != nil {
		split.Identity = captured.Relation.Identity() // or a column could take a hidden one's name meanwhile
	}
	errEnough := errors.New("enough rows")
	for left := previewBound; left > 0; size *= 10 {
		if size = min(size, left); len(captured.Table.Key) > 0 {
			if split.Range.Through, err = p.source.Bound(ctx, split, size); err != nil {
				return false, err
			}
		}
		err = p.source.Read(ctx, split, func(row gateway.Row) error {
			if left == 0 {
				return errEnough
			}
			if left--; !take(row) {
				left = 0
			}
			return nil
		})
		if errors.Is(err, errEnough) {
			return false, nil
		}
		if err != nil || split.Range.Through == nil {
			return err == nil, err
		}
		split.Range = gateway.Range{After: split.Range.Through}
	}
	return false, nil
}
