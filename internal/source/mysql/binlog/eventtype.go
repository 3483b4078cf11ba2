package binlog

// EventType says what an event holds.
//
// Importing go-mysql's package replication for these numbers would link its JSON
// and decimal libraries too: 0.9 MB more, stripped, on linux/amd64.
type EventType byte

// The types that Sluice reads, or knows that it may skip.
const (
	QueryEvent              EventType = 2
	StopEvent               EventType = 3
	RotateEvent             EventType = 4
	IntVarEvent             EventType = 5
	AppendBlockEvent        EventType = 9
	DeleteFileEvent         EventType = 11
	RandEvent               EventType = 13
	UserVarEvent            EventType = 14
	FormatDescriptionEvent  EventType = 15
	XIDEvent                EventType = 16
	BeginLoadQueryEvent     EventType = 17
	ExecuteLoadQueryEvent   EventType = 18
	TableMapEvent           EventType = 19
	WriteRowsV1Event        EventType = 23
	UpdateRowsV1Event       EventType = 24
	DeleteRowsV1Event       EventType = 25
	IncidentEvent           EventType = 26
	HeartbeatEvent          EventType = 27
	IgnorableEvent          EventType = 28
	RowsQueryEvent          EventType = 29
	WriteRowsV2Event        EventType = 30
	UpdateRowsV2Event       EventType = 31
	DeleteRowsV2Event       EventType = 32
	GTIDEvent               EventType = 33
	AnonymousGTIDEvent      EventType = 34
	PreviousGTIDsEvent      EventType = 35
	TransactionContextEvent EventType = 36
	ViewChangeEvent         EventType = 37
	XAPrepareEvent          EventType = 38
	PartialUpdateRowsEvent  EventType = 39
	TransactionPayloadEvent EventType = 40
	HeartbeatV2Event        EventType = 41
	TaggedGTIDEvent         EventType = 42

	MariaAnnotateRowsEvent         EventType = 160
	MariaCheckpointEvent           EventType = 161
	MariaGTIDEvent                 EventType = 162
	MariaGTIDListEvent             EventType = 163
	MariaStartEncryptionEvent      EventType = 164
	MariaCompressedQueryEvent      EventType = 165
	MariaCompressedWriteRowsEvent  EventType = 166
	MariaCompressedUpdateRowsEvent EventType = 167
	MariaCompressedDeleteRowsEvent EventType = 168
)

// IgnorableFlag marks an event that a reader may skip without knowing its type.
const IgnorableFlag = 0x80
