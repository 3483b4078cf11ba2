package gateway

import (
	"slices"
	"strings"
	"time"
)

// SetDefaults fills every zero field that has a default.
func (p *Pipeline) SetDefaults() {
	orElse(&p.Semantics, AtLeastOnce)
	orElse(&p.OnPositionLost, FailWhenLost)
	orElse(&p.LeaseTime, 6*time.Second)
	orElse(&p.SettleTime, 5*time.Second)
	orElse(&p.CheckpointInterval, time.Second)
	orElse(&p.CatalogInterval, 10*time.Second)

	name := "sluice_" + strings.ReplaceAll(p.Name, "-", "_")
	orElse(&p.Source.Slot, name)
	orElse(&p.Source.Publication, name)

	orElse(&p.Snapshot.SplitRows, 50_000)
	orElse(&p.Snapshot.Concurrency, 4)
	orElse(&p.Snapshot.LoadLimit, 1)
	orElse(&p.Snapshot.AttemptTimeout, 5*time.Minute)
	orElse(&p.Snapshot.MaxAttempts, 8)
	orElse(&p.Snapshot.OnStale, ReportWhenStale)

	orElse(&p.State.Type, "local")
	if p.State.Type == "local" {
		orElse(&p.State.Dir, ".sluice")
	}
	for i := range p.Sinks {
		p.Sinks[i].setDefaults()
	}
}

func (s *Sink) setDefaults() {
	orElse(&s.Mode, LowLatency)
	orElse(&s.Format, JSON)
	if s.Ops == nil && s.Format.SkipsTruncate() {
		s.Ops = []Op{OpRead, OpCreate, OpUpdate, OpDelete}
	}
	if s.Mode == TxnConsistent {
		if s.Packing != PackKPL {
			s.Packing = PackBatch
		}
		orElse(&s.PartitionBy, ByPipeline)
	}
	// As in those tools. A change of key is one message there, which needs both keys on its lane.
	if (s.Format == Maxwell || s.Format == DMS) && !slices.ContainsFunc(s.Rules, func(r SinkRule) bool { return r.Group != nil }) {
		orElse(&s.PartitionBy, ByTable)
	}
	orElse(&s.Packing, PackNone)
	orElse(&s.PartitionBy, ByKey)
	if s.IsLocal() || s.PartitionBy == ByPipeline {
		s.Lanes = 1
	}
	orElse(&s.Lanes, 64)
	if s.Buffer != "" {
		orElse(&s.BufferLimit, 100_000_000_000)
	}
}

func orElse[T comparable](field *T, fallback T) {
	var zero T
	if *field == zero {
		*field = fallback
	}
}
