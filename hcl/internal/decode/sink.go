package decode

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/format/formats"
)

var (
	overflowURL  = regexp.MustCompile(`^s3://[\w.-]+(/.*)?$`)
	registryName = regexp.MustCompile(`^(arn:[\w-]+:glue:[\w-]+:\d+:registry/)?[\w$#.-]{1,255}$`)
)

const noCompression gateway.Compression = "none"

func (b *block) sink() {
	s := gateway.Sink{
		Type:        b.variant,
		Name:        b.name(1),
		Mode:        choice(b, "mode", gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent),
		Format:      gateway.Format(choice(b, "format", formats.Table.Names()...)),
		Packing:     choice(b, "packing", gateway.PackNone, gateway.PackBatch, gateway.PackKPL),
		Compression: choice(b, "compression", gateway.Gzip, gateway.Zstd, noCompression),
		PartitionBy: choice(b, "partition_by", gateway.ByKey, gateway.ByTable, gateway.ByPipeline),
		Lanes:       b.count("lanes", MaxLanes),
		Overflow:    b.matching("overflow", overflowURL, `It must be a place on S3, such as "s3://bucket/prefix".`),
		Ops:         sinkOps(b),

		SnapshotMarkers: b.isTrue("snapshot_markers"),
	}
	if s.Compression == noCompression {
		s.Compression = ""
	}
	if s.SnapshotMarkers && len(s.Ops) > 0 && !s.TakesOp(gateway.OpRead) {
		b.Mistake(b.at("snapshot_markers"), "A sink without r gets no snapshots", `Add "r" to ops, or remove snapshot_markers.`)
	}
	if s.Name != "" && slices.ContainsFunc(b.pipeline.Sinks, func(other gateway.Sink) bool { return other.Name == s.Name }) {
		b.Mistake(b.LabelRanges[1], fmt.Sprintf("Duplicate sink name %q", s.Name), "The state and the commands tell sinks apart by name. Rename one.")
	}
	tables, whole := b.nonEmptyList("tables", tablesExample)
	for _, table := range tables {
		if pattern, ok := b.capturedPattern(table); ok {
			s.Tables = append(s.Tables, pattern)
		}
	}
	b.listsPartial = b.listsPartial || !whole || len(s.Tables) < len(tables)
	sinkOwnAttributes(b, &s)
	sinkFormat(b, &s)
	sinkRules(b, &s)
	if s.Mode == gateway.TxnConsistent && s.Packing == gateway.PackNone {
		b.Mistake(b.at("packing"), "Mode txn_consistent always packs", "A message holds whole transactions. Remove packing.")
	}
	sinkLanes(b, &s)
	sinkBuffer(b, &s)
	b.pipeline.Sinks = append(b.pipeline.Sinks, s)
}

func sinkOps(b *block) (ops []gateway.Op) {
	items, _ := b.nonEmptyList("ops", `["r", "c", "u", "d", "t"]`)
	for _, it := range items {
		if letter := b.choose(it.text, []string{"r", "c", "u", "d", "t"}, it.at, "element of ops"); letter != "" {
			ops = append(ops, gateway.Op(letter[0]))
		}
	}
	return ops
}

// sinkOwnAttributes has the sink's type read and judge what it adds to the block.
func sinkOwnAttributes(b *block, s *gateway.Sink) {
	kind, err := destinations.Table.Find(s.Type)
	if err != nil {
		return // the label was refused when the block was opened
	}
	if kind.Decode != nil {
		kind.Decode(entryBlock{b}, &b.pipeline, s)
	}
	b.report(kind.PackingConflicts(s))
	if kind.Conflicts != nil {
		b.report(kind.Conflicts(s, b.pipeline.Sinks))
	}
}

func sinkLanes(b *block, s *gateway.Sink) {
	oneLane := destinations.HasOneLane(s)
	switch {
	case s.Lanes <= 1:
	case oneLane:
		b.Mistake(b.at("lanes"), fmt.Sprintf("A %s sink has one lane", s.Type), "Remove lanes.")
	case s.PartitionBy == gateway.ByPipeline:
		b.Mistake(b.at("lanes"), `partition_by = "pipeline" has one lane`, `Remove lanes, or partition by "key" or "table".`)
	case s.Mode == gateway.TxnConsistent && b.unset("partition_by"):
		b.Mistake(b.at("lanes"), "Mode txn_consistent has one lane by default",
			`Remove lanes, or add partition_by = "key" or "table" to let a transaction span lanes.`)
	}
	if oneLane {
		s.Lanes = 1
	}
}

func sinkBuffer(b *block, s *gateway.Sink) {
	s.Buffer, s.BufferLimit = b.text("buffer"), b.size("buffer_limit")
	if destinations.IsFolder(s.Buffer) {
		if s.Buffer = b.localPath("buffer", s.Buffer); s.Buffer == b.file.Origin {
			b.invalid("buffer", `It is the pipeline file itself. Name a folder, such as "./buffer".`)
		}
	}
	if s.BufferLimit != 0 && b.unset("buffer") {
		b.Mistake(b.at("buffer_limit"), "buffer_limit needs a buffer", `Add buffer = "s3://bucket/prefix", or remove buffer_limit.`)
	}
	b.report(destinations.BufferConflicts(&b.pipeline, s, b.pipeline.Sinks))
}

func registry(b *block) *gateway.Registry {
	r := &gateway.Registry{Type: b.variant}
	switch r.Type {
	case "glue":
		b.require("name", `"events"`)
		r.Name = b.matching("name", registryName, `It must be the name of a Glue schema registry, such as "events".`)
	case "confluent":
		b.require("url", `"https://registry.example.com:8081"`)
		r.URL, r.User, r.Password = b.text("url"), b.text("user"), b.password()
		if u, err := url.Parse(r.URL); r.URL != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
			b.invalid("url", "It must be an http:// or https:// URL. Give a login in user and password.")
		}
	}
	return r
}
