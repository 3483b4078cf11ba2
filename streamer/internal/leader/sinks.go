package leader

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/state/ledger"
)

// direct reports whether a job's attempts can write straight to its sinks.
func (l *Leader) direct(job *ledger.Job) bool {
	pipeline := l.config.Pipeline
	if pipeline.Semantics != gateway.AtLeastOnce || len(job.Withhold) > 0 || l.router.BarrierWaits() {
		return false
	}
	for i, sink := range l.config.Sinks {
		// A bare message cannot say that it is a replay.
		outOfReach := sink.InProcess() && pipeline.Snapshot.Function != "" || sink.Backlog().Behind || pipeline.Sinks[i].Format == gateway.Custom
		if slices.Contains(job.Sinks, pipeline.Sinks[i].Name) && (pipeline.Sinks[i].Mode != gateway.LowLatency || outOfReach) {
			return false
		}
	}
	return true
}

func (l *Leader) takesMarkers(name string) bool {
	return slices.ContainsFunc(l.config.Pipeline.Sinks, func(sink gateway.Sink) bool { return sink.Name == name && sink.SnapshotMarkers })
}

// settleTime is how long a request to the named sinks, or to any if that is nil, may take to land.
func (l *Leader) settleTime(names []string) time.Duration {
	var longest time.Duration
	for i, sink := range l.config.Sinks {
		if names == nil || slices.Contains(names, l.config.Pipeline.Sinks[i].Name) {
			longest = max(longest, sink.SettleTime())
		}
	}
	return longest
}

// waits keeps a snapshot out of the buffers, where live changes would queue behind it, unless it
// has a sink that keeps up, or one that is down. Then it may fill half of each.
func (l *Leader) waits(job *ledger.Job) string {
	var slow []string
	for i, sink := range l.config.Sinks {
		config, backlog := &l.config.Pipeline.Sinks[i], sink.Backlog()
		switch {
		case !backlog.Behind || !slices.Contains(job.Sinks, config.Name):
		case backlog.Bytes > config.BufferLimit/2:
			return fmt.Sprintf("the buffer of sink %s is over half full", config.Name)
		case !backlog.Failing:
			slow = append(slow, config.Name)
		}
	}
	if len(slow) == 0 || len(slow) < len(job.Sinks) {
		return ""
	}
	return fmt.Sprintf("sink %s is behind", slow[0])
}

// buffers is called beside the loop.
func (l *Leader) buffers() (all []monitor.Buffer) {
	for i, sink := range l.config.Sinks {
		if config, backlog := &l.config.Pipeline.Sinks[i], sink.Backlog(); config.Buffer != "" || backlog.Behind || backlog.Stopped != nil {
			all = append(all, monitor.Buffer{Sink: config.Name, Bytes: backlog.Bytes, Since: backlog.Since, Stopped: backlog.Stopped})
		}
	}
	return all
}

// divert ends the attempts that write to a sink that is behind. Their rows are staged from then on.
func (l *Leader) divert() {
	for i, sink := range l.config.Sinks {
		if sink.Backlog().Behind {
			l.machine.Divert(l.config.Pipeline.Sinks[i].Name)
		}
	}
}

// backlog reports whether some buffer is still delivering, and why others are not.
func (l *Leader) backlog() (delivering bool, stopped []error) {
	for i, sink := range l.config.Sinks {
		if backlog := sink.Backlog(); backlog.Stopped != nil && backlog.Behind {
			cause := gateway.Failed("", backlog.Stopped, "")
			stopped = append(stopped, &gateway.Problem{Err: fmt.Errorf("sink %s: %s", l.config.Pipeline.Sinks[i].Name, cause.Message), Fix: cause.Fix})
		} else {
			delivering = delivering || backlog.Behind
		}
	}
	return delivering, stopped
}
