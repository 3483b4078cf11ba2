package metrics

import (
	"encoding/json"
	"time"

	"github.com/sluice/sluice/internal/monitor"
)

type metric struct {
	Name, Unit string
	value      any
}

// embedded returns the pipeline's line in CloudWatch's embedded metric format, and one for each buffer.
func (r *Reporter) embedded(gauges monitor.Gauges) []byte {
	var bySink []byte
	var largest, stopped int64
	for name, buffer := range buffersOf(gauges) {
		bySink = append(bySink, r.line(name, metric{"SinkBufferBytes", "Bytes", buffer.Bytes})...)
		if largest = max(largest, buffer.Bytes); buffer.Stopped != nil {
			stopped++
		}
	}
	metrics := []metric{
		{"Leader", "Count", 1},
		{"LagSeconds", "Seconds", lagSeconds(gauges)},
		{"FailedSnapshots", "Count", gauges.FailedSnapshots},
		{"StaleTables", "Count", gauges.StaleTables},
		{"SinkBufferBytes", "Bytes", largest},
		{"StoppedSinks", "Count", stopped},
	}
	if backlog := r.backlog.Load(); backlog != nil {
		// MySQL keeps no log for a reader, so there the alarm watches what is still to be read.
		metrics = append(metrics, metric{"RetainedLogBytes", "Bytes", max(backlog.Retained, backlog.Behind)})
	}
	return append(r.line("", metrics...), bySink...)
}

func (r *Reporter) line(sink string, metrics ...metric) []byte {
	line, dimensions := map[string]any{"Pipeline": r.pipeline}, []string{"Pipeline"}
	if sink != "" {
		line["Sink"], dimensions = sink, append(dimensions, "Sink")
	}
	for _, m := range metrics {
		line[m.Name] = m.value
	}
	line["_aws"] = map[string]any{
		"Timestamp":         time.Now().UnixMilli(),
		"CloudWatchMetrics": []any{map[string]any{"Namespace": "Sluice", "Dimensions": [][]string{dimensions}, "Metrics": metrics}},
	}
	data, _ := json.Marshal(line) // strings and finite numbers
	return append(data, '\n')
}
