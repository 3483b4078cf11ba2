package gateway

import "slices"

// Mode is a sink's promise about order.
type Mode string

// The modes.
const (
	LowLatency    Mode = "low_latency"
	DDLConsistent Mode = "ddl_consistent"
	TxnConsistent Mode = "txn_consistent"
)

// Format is a sink's message format.
type Format string

// The formats.
const (
	JSON         Format = "json"
	Canal        Format = "canal"
	CanalJSON    Format = "canal_json"
	OpenProtocol Format = "open_protocol"
	Avro         Format = "avro"
	Debezium     Format = "debezium"
	Maxwell      Format = "maxwell"
	DMS          Format = "dms"
	Custom       Format = "custom"
)

// SkipsTruncate reports whether the format's usual readers expect no TRUNCATE, so that it is sent only if Ops names it.
func (f Format) SkipsTruncate() bool { return f == Debezium || f == Maxwell }

// Packing says how many events share a message.
type Packing string

// The packings.
const (
	PackNone  Packing = "none"
	PackBatch Packing = "batch"
	// PackKPL makes each message a record in an aggregate of the Kinesis Producer Library.
	PackKPL Packing = "kpl"
)

// Compression says how each message is compressed. The zero value is not at all.
type Compression string

// The compressions.
const (
	Gzip Compression = "gzip"
	Zstd Compression = "zstd"
)

// Partitioning says what chooses an event's lane.
type Partitioning string

// The partitionings.
const (
	ByKey      Partitioning = "key"
	ByTable    Partitioning = "table"
	ByPipeline Partitioning = "pipeline"
)

// Sink is one destination.
type Sink struct {
	// Type is "kinesis", "sqs", "file" or "stdout".
	Type string
	Name string
	// Stream (a name or ARN), QueueURL or Path names the destination, by Type.
	Stream, QueueURL, Path string
	// Unordered accepts a destination that keeps no order, such as a standard SQS queue.
	Unordered bool
	// Attributes holds the type's own attributes that have no field here, by their names in a file.
	Attributes map[string]string

	Mode        Mode
	Format      Format
	Packing     Packing
	PartitionBy Partitioning
	Lanes       int
	// Tables and Ops filter events. Nil lets all pass.
	Tables Patterns
	Ops    []Op
	Rules  []SinkRule
	// SnapshotMarkers has each lane told when a table's snapshot begins and ends.
	SnapshotMarkers bool
	// Overflow is an s3:// prefix that holds events too large for a message.
	Overflow string
	// Buffer, if set, is an s3:// prefix or a folder that holds the sink's messages while it is
	// in trouble, so that nothing else waits for it. BufferLimit is the most bytes that it holds.
	Buffer      string
	BufferLimit int64
	Registry    *Registry
	// Compression needs PackBatch, in the formats that can be packed.
	Compression Compression
	// FormatOptions holds the format's switches by their names in a file, with "true" and "false" for booleans.
	FormatOptions map[string]string
}

// IsLocal reports whether only the streamer's own process can write to the sink.
func (s *Sink) IsLocal() bool { return s.Type == "file" || s.Type == "stdout" }

// TakesTable reports whether the sink's tables filter lets the table pass.
func (s *Sink) TakesTable(table TableName) bool { return s.Tables == nil || s.Tables.Match(table) }

// TakesOp reports whether the sink's ops filter lets the operation pass. It never stops DDL, and
// markers go by SnapshotMarkers.
func (s *Sink) TakesOp(op Op) bool {
	if op.IsMarker() {
		return s.SnapshotMarkers
	}
	return s.Ops == nil || op == OpDDL || slices.Contains(s.Ops, op)
}

// Registry is where an avro sink keeps its schemas.
type Registry struct {
	// Type is "glue", which has a Name, or "confluent", which has the rest.
	Type                string
	Name                string
	URL, User, Password string
}
