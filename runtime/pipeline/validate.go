package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/internal/sinkrules"
	"github.com/sluice/sluice/internal/store"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/internal/sink"
)

// validate refuses what would silently weaken a promise, in a declaration that has its defaults. Package hcl
// refuses all of it and more, with the place in the file, so this is for declarations that are built in Go.
func validate(p *gateway.Pipeline, env sink.Env) error {
	s := &p.Snapshot
	err := cmp.Or(
		usableName("the pipeline", p.Name),
		oneOf("Semantics", p.Semantics, gateway.AtLeastOnce, gateway.ExactlyOnce),
		oneOf("OnPositionLost", p.OnPositionLost, gateway.FailWhenLost, gateway.SnapshotWhenLost),
		oneOf("Snapshot.OnStale", s.OnStale, gateway.ReportWhenStale, gateway.SnapshotWhenStale),
		refuseIf(len(p.Sinks) == 0, "the pipeline has no sink, so its changes would be dropped", "add one to Sinks"),
		validateState(p),
		validateSupplied(p, env.Supplied),
		refuseIf(min(p.LeaseTime, p.SettleTime, p.CheckpointInterval, p.CatalogInterval, s.AttemptTimeout) < 0,
			"a time, interval or timeout is negative", "make it positive, or zero for its default"),
		refuseIf(min(s.SplitRows, s.Concurrency, s.RowsPerSecond, s.MaxAttempts) < 0, "a number in Snapshot is negative", "make it positive, or zero for its default"),
		refuseIf(math.IsNaN(s.LoadLimit) || s.LoadLimit < 0 || s.LoadLimit > 1, "Snapshot.LoadLimit is not a share", "make it above 0 and up to 1, or zero for no limit"),
	)
	for _, hook := range s.Hooks {
		err = cmp.Or(err, oneOf("a hook's Point", hook.Point, gateway.PreLowWatermark, gateway.PostLowWatermark, gateway.PreHighWatermark, gateway.PostHighWatermark))
	}
	for _, rule := range p.Tables {
		err = cmp.Or(err, validateTable(&p.Source, rule))
	}
	for i := range p.Sinks {
		config, earlier := &p.Sinks[i], p.Sinks[:i]
		err = cmp.Or(err, validateSink(config, earlier), validateFormat(config), validateType(config, earlier, env), validateRules(p, config),
			declare.FirstProblem(destinations.BufferConflicts(p, config, earlier)))
	}
	return err
}

func validateTable(source *gateway.Source, rule gateway.TableRule) error {
	err := validateColumns(source, rule)
	for column, mask := range rule.Mask {
		what := fmt.Sprintf("the mask of column %q in %s", column, rule.Table)
		err = cmp.Or(err, oneOf(what, mask, gateway.MaskHash, gateway.MaskRedact),
			refuseIf(mask == gateway.MaskHash && rule.MaskKey == "", what+" has no key, so anyone could test guesses against its hashes", "set MaskKey, or use MaskRedact"))
	}
	return err
}

// validateRules also gives the sink a copy of its rules, in which the expressions have their Columns.
func validateRules(p *gateway.Pipeline, s *gateway.Sink) error {
	s.Rules = slices.Clone(s.Rules)
	for i := range s.Rules {
		rule := &s.Rules[i]
		err := cmp.Or(
			refuseIf(rule.Table.String() == "", "a rule has no Table", "set it with gateway.ParsePattern"),
			validateTable(&p.Source, rule.TableRule),
		)
		if err != nil {
			return sink.Named(s.Name, err)
		}
		for use, e := range []**gateway.Expression{expr.Where: &rule.Where, expr.Group: &rule.Group, expr.Body: &rule.Body, expr.Attributes: &rule.Attributes} {
			if *e == nil {
				continue
			}
			parsed, err := expr.Parse(*e, expr.Use(use))
			if problem, ok := errors.AsType[*gateway.Problem](err); ok {
				return &gateway.Problem{Err: fmt.Errorf("sink %q, table %s: %w", s.Name, rule.Table, problem.Err), Fix: problem.Fix}
			}
			*e = &gateway.Expression{Text: (*e).Text, Locals: (*e).Locals, Columns: parsed.Columns()}
		}
	}
	// A default cannot be told from the same value that was chosen, so it passes for unset.
	defaults, chosen := gateway.Pipeline{Sinks: []gateway.Sink{{}}}, *s
	defaults.SetDefaults()
	if s.Lanes == defaults.Sinks[0].Lanes || s.Lanes == 1 && (s.Type == "" || destinations.HasOneLane(s)) {
		chosen.Lanes = 0
	}
	if s.PartitionBy == defaults.Sinks[0].PartitionBy {
		chosen.PartitionBy = ""
	}
	if conflicts := sinkrules.Conflicts(p, &chosen, true); conflicts != nil {
		return declare.FirstProblem([]declare.Conflict{conflicts[0].Conflict})
	}
	return nil
}

func validateColumns(source *gateway.Source, rule gateway.TableRule) error {
	if rule.Columns == nil {
		return nil
	}
	err := cmp.Or(
		refuseIf(len(rule.Columns) == 0, fmt.Sprintf("Columns of %s is empty, so nothing would be sent", rule.Table), "list the columns to send, or leave it nil for all"),
		refuseIf(slices.Contains(rule.Columns, ""), fmt.Sprintf("Columns of %s has an empty name", rule.Table), "remove it"),
	)
	for _, column := range rule.ExcludeColumns {
		err = cmp.Or(err, refuseIf(declare.ListsColumn(source, rule.Columns, column), fmt.Sprintf("column %q of %s is both listed and excluded", column, rule.Table),
			"remove it from Columns to hide it, or from ExcludeColumns to send it"))
	}
	for _, column := range slices.Sorted(maps.Keys(rule.Mask)) {
		err = cmp.Or(err, refuseIf(!declare.ListsColumn(source, rule.Columns, column), fmt.Sprintf("column %q of %s is masked and not listed", column, rule.Table),
			"add it to Columns to send it masked, or remove it from Mask"))
	}
	return err
}

func validateState(p *gateway.Pipeline) error {
	kind, err := store.Table.Find(p.State.Type)
	if err != nil || p.Snapshot.Function == "" {
		return err
	}
	return declare.FirstProblem(store.FunctionConflicts(kind))
}

func validateSupplied(p *gateway.Pipeline, supplied map[string]producers.Destination) (err error) {
	var names []string
	for _, s := range p.Sinks {
		names = append(names, s.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(supplied)) {
		err = cmp.Or(err,
			refuseIf(!slices.Contains(names, name), fmt.Sprintf("WithDestination names sink %q, which the pipeline does not have", name), "use "+declare.QuotedChoice(names)),
			refuseIf(supplied[name] == nil, fmt.Sprintf("the destination of sink %q is nil", name), "give WithDestination an open destination"),
		)
	}
	return err
}

func validateSink(s *gateway.Sink, earlier []gateway.Sink) error {
	of := fmt.Sprintf(" of sink %q", s.Name)
	return cmp.Or(
		usableName("a sink", s.Name),
		oneOf("Mode"+of, s.Mode, gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent),
		oneOf("Packing"+of, s.Packing, gateway.PackNone, gateway.PackBatch, gateway.PackKPL),
		oneOf("Compression"+of, cmp.Or(s.Compression, gateway.Gzip), gateway.Gzip, gateway.Zstd),
		oneOf("PartitionBy"+of, s.PartitionBy, gateway.ByKey, gateway.ByTable, gateway.ByPipeline),
		refuseIf(s.Lanes < 0, "Lanes"+of+" is negative", "make it positive, or zero for its default"),
		refuseIf(s.SnapshotMarkers && !s.TakesOp(gateway.OpRead), "Ops"+of+" lack OpRead, so it has no snapshots to mark", "add OpRead, or leave SnapshotMarkers off"),
		refuseIf(s.BufferLimit != 0 && s.Buffer == "", "BufferLimit"+of+" limits nothing", "set Buffer too, or leave it zero"),
		refuseIf(slices.ContainsFunc(earlier, func(other gateway.Sink) bool { return other.Name == s.Name }), "the name"+of+" is used twice", "rename one"),
	)
}

func validateFormat(s *gateway.Sink) error {
	kind, err := formats.Table.Find(string(s.Format))
	if err != nil {
		return sink.Named(s.Name, err)
	}
	return declare.FirstProblem(kind.Conflicts(s))
}

func validateType(s *gateway.Sink, earlier []gateway.Sink, env sink.Env) error {
	kind, err := env.TypeOf(s)
	switch {
	case err != nil && s.Type == "":
		fix := fmt.Sprintf("set it to %s, or pass WithDestination", declare.QuotedChoice(destinations.Table.Names()))
		return &gateway.Problem{Err: fmt.Errorf("sink %q has no Type", s.Name), Fix: fix}
	case err != nil:
		return sink.Named(s.Name, err)
	}
	conflicts := kind.PackingConflicts(s)
	if kind.Conflicts != nil {
		conflicts = append(conflicts, kind.Conflicts(s, earlier)...)
	}
	return declare.FirstProblem(conflicts)
}

// usableName accepts what can name one folder.
func usableName(what, name string) error {
	return refuseIf(name == "." || !filepath.IsLocal(name) || filepath.Base(name) != name, fmt.Sprintf("%s cannot be named %q", what, name), "use letters, digits, _ and -")
}

func oneOf[T ~string](what string, value T, allowed ...T) error {
	return refuseIf(!slices.Contains(allowed, value), fmt.Sprintf("%s cannot be %q", what, value), fmt.Sprintf("use one of %q", allowed))
}

func refuseIf(wrong bool, cause, fix string) error {
	if !wrong {
		return nil
	}
	return &gateway.Problem{Err: errors.New(cause), Fix: fix}
}
