package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/test/rig"
)

// sweptName names the sink that takes items with snapshot markers. It alone is reset.
const sweptName = "swept"

func (r *round) sweptBlock(lanes int) rig.Sink {
	block := r.swept.block()
	block.Lines = strings.Replace(block.Lines, "lanes = 8", fmt.Sprint("lanes = ", lanes), 1)
	block.Name, block.Lines = sweptName, fmt.Sprintf("%s\ntables = [%q]\nsnapshot_markers = true", block.Lines, r.db.Table("items"))
	return block
}

// resetSink starts the swept sink over, with other lanes unless functions hold on to the file.
func (r *round) resetSink() {
	from, relaned := r.log.end(), !r.functions && r.random.IntN(3) > 0
	if relaned {
		r.p.Sinks[slices.IndexFunc(r.p.Sinks, func(s rig.Sink) bool { return s.Name == sweptName })] = r.sweptBlock(2 + r.random.IntN(10))
		r.p.Write()
	}
	r.p.Run(0, "reset", "--sink", sweptName, "--yes")
	if relaned {
		r.killStreamer()
	}
	r.awaitLog(from, "a sink starts over")
	if r.random.IntN(2) == 0 {
		r.hold(0, leaseTime)
		r.killStreamer()
	}
}

func (r *round) judgeSwept() {
	events := r.p.Events(sweptName)
	err := r.items.Truth(r.t, r.db.DB).CheckSwept(events, rig.Promise{ByPosition: r.frozen})
	if err = errors.Join(err, rig.CheckMode(r.swept.mode, rig.WithoutMarkers(events))); err != nil {
		r.t.Errorf("the swept sink in mode %s: %v", r.swept.mode, err)
	}
	// No fault may leave anything that verify takes for a difference.
	if r.swept.kind == "kinesis" {
		if report := r.p.Run(0, "verify", "--sink", sweptName).Stdout(); !strings.HasPrefix(report, "equal") {
			r.t.Errorf("verify says: %s", report)
		}
	}
}
