package sink

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
)

// filter decides which changes a sink takes.
type filter struct {
	config *gateway.Sink
	// lastTable and takesLast remember the tables filter's latest answer.
	lastTable *gateway.Table
	takesLast bool
	// followsLast says that the sink knows its columns, as it does for the unread log after its blocks have left the file.
	followsLast bool
}

func (f *filter) takes(change *gateway.Change) bool {
	if change.Table != f.lastTable {
		f.lastTable, f.takesLast = change.Table, f.config.TakesTable(change.Table.TableName)
		f.followsLast = shape.PastForSink(change.Table, f.config).Columns != nil
	}
	switch {
	case change.Op != gateway.OpDDL:
		return f.takesLast && f.config.TakesOp(change.Op)
	case f.config.Mode == gateway.LowLatency:
		return false
	}
	// A table that is renamed out of the filter still changes for the sink's readers.
	return f.takesLast || change.Previous != nil && f.config.TakesTable(change.Previous.TableName)
}
