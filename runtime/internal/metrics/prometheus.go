package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Describe declares nothing, because some metrics come and go with the lease.
func (r *Reporter) Describe(chan<- *prometheus.Desc) {}

// Collect reads the metrics.
func (r *Reporter) Collect(out chan<- prometheus.Metric) {
	labels := prometheus.Labels{"pipeline": r.pipeline}
	emit := func(kind prometheus.ValueType, name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
	}
	gauge := func(name, help string, value float64) { emit(prometheus.GaugeValue, name, help, value) }
	counter := func(name, help string, value int64) { emit(prometheus.CounterValue, name, help, float64(value)) }
	flag := func(name, help string, set bool) {
		if set {
			gauge(name, help, 1)
		} else {
			gauge(name, help, 0)
		}
	}

	m, gauges := r.monitor, r.monitor.Gauges()
	flag("sluice_leader", "1 while this process holds the lease.", gauges.Leader)
	flag("sluice_streaming", "1 while the replication connection is up.", gauges.Streaming)
	counter("sluice_changes_total", "Changes read from the log.", m.Changes.Load())
	counter("sluice_replayed_changes_total", "Changes sent again after a split's rows.", m.Replayed.Load())
	counter("sluice_reconnects_total", "Times the replication connection was opened again.", m.Reconnects.Load())
	counter("sluice_snapshot_rows_total", "Snapshot rows sent.", m.SnapshotRows.Load())
	counter("sluice_snapshot_failed_attempts_total", "Attempts at a split that failed.", m.FailedAttempts.Load())
	gauge("sluice_snapshots_active", "Snapshots that are waiting or running.", float64(gauges.ActiveSnapshots))
	gauge("sluice_snapshots_failed", "Snapshots that failed and were not made up for.", float64(gauges.FailedSnapshots))
	gauge("sluice_tables_stale", "Tables whose rows may have changed without being logged.", float64(gauges.StaleTables))
	if gauges.Checkpoint != nil {
		gauge("sluice_lag_seconds", "Age of the checkpoint, in the database's time.", lagSeconds(gauges))
	}
	if backlog := r.backlog.Load(); backlog != nil {
		gauge("sluice_lag_bytes", "Log after the checkpoint.", float64(backlog.Behind))
		gauge("sluice_retained_log_bytes", "Log that the database keeps for Sluice.", float64(backlog.Retained))
	}
	buffers := buffersOf(gauges)
	for name, target := range r.targets() {
		labels = prometheus.Labels{"pipeline": r.pipeline, "sink": name}
		stats := target.Stats()
		counter("sluice_sink_events_total", "Events that this process gave the sink.", stats.Events)
		counter("sluice_sink_messages_total", "Messages that the sink stored for this process.", stats.Messages)
		counter("sluice_sink_bytes_total", "Bytes that the sink stored for this process.", stats.Bytes)
		counter("sluice_sink_retries_total", "Messages that had to be sent again.", stats.Retries)
		gauge("sluice_sink_queued_bytes", "Bytes that wait for the sink.", float64(stats.QueuedBytes))
		if gauges.Buffers != nil {
			gauge("sluice_sink_buffer_bytes", "Bytes in the sink's buffer.", float64(buffers[name].Bytes))
			flag("sluice_sink_stopped", "1 while the sink needs a person.", buffers[name].Stopped != nil)
		}
		if gauges.Checkpoint != nil {
			lag := lagSeconds(gauges)
			if since := buffers[name].Since; !since.IsZero() {
				lag = max(lag, time.Since(since).Seconds())
			}
			gauge("sluice_sink_lag_seconds", "Age of what the sink has not been sent, in its buffer too.", lag)
		}
	}
}
