package binlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"testing"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

func TestEventTypesAgreeWithGoMySQL(t *testing.T) {
	for ours, theirs := range map[EventType]replication.EventType{
		QueryEvent:                     replication.QUERY_EVENT,
		StopEvent:                      replication.STOP_EVENT,
		RotateEvent:                    replication.ROTATE_EVENT,
		IntVarEvent:                    replication.INTVAR_EVENT,
		AppendBlockEvent:               replication.APPEND_BLOCK_EVENT,
		DeleteFileEvent:                replication.DELETE_FILE_EVENT,
		RandEvent:                      replication.RAND_EVENT,
		UserVarEvent:                   replication.USER_VAR_EVENT,
		FormatDescriptionEvent:         replication.FORMAT_DESCRIPTION_EVENT,
		XIDEvent:                       replication.XID_EVENT,
		BeginLoadQueryEvent:            replication.BEGIN_LOAD_QUERY_EVENT,
		ExecuteLoadQueryEvent:          replication.EXECUTE_LOAD_QUERY_EVENT,
		TableMapEvent:                  replication.TABLE_MAP_EVENT,
		WriteRowsV1Event:               replication.WRITE_ROWS_EVENTv1,
		UpdateRowsV1Event:              replication.UPDATE_ROWS_EVENTv1,
		DeleteRowsV1Event:              replication.DELETE_ROWS_EVENTv1,
		IncidentEvent:                  replication.INCIDENT_EVENT,
		HeartbeatEvent:                 replication.HEARTBEAT_EVENT,
		IgnorableEvent:                 replication.IGNORABLE_EVENT,
		RowsQueryEvent:                 replication.ROWS_QUERY_EVENT,
		WriteRowsV2Event:               replication.WRITE_ROWS_EVENTv2,
		UpdateRowsV2Event:              replication.UPDATE_ROWS_EVENTv2,
		DeleteRowsV2Event:              replication.DELETE_ROWS_EVENTv2,
		GTIDEvent:                      replication.GTID_EVENT,
		AnonymousGTIDEvent:             replication.ANONYMOUS_GTID_EVENT,
		PreviousGTIDsEvent:             replication.PREVIOUS_GTIDS_EVENT,
		TransactionContextEvent:        replication.TRANSACTION_CONTEXT_EVENT,
		ViewChangeEvent:                replication.VIEW_CHANGE_EVENT,
		XAPrepareEvent:                 replication.XA_PREPARE_LOG_EVENT,
		PartialUpdateRowsEvent:         replication.PARTIAL_UPDATE_ROWS_EVENT,
		TransactionPayloadEvent:        replication.TRANSACTION_PAYLOAD_EVENT,
		HeartbeatV2Event:               replication.HEARTBEAT_LOG_EVENT_V2,
		TaggedGTIDEvent:                replication.GTID_TAGGED_LOG_EVENT,
		MariaAnnotateRowsEvent:         replication.MARIADB_ANNOTATE_ROWS_EVENT,
		MariaCheckpointEvent:           replication.MARIADB_BINLOG_CHECKPOINT_EVENT,
		MariaGTIDEvent:                 replication.MARIADB_GTID_EVENT,
		MariaGTIDListEvent:             replication.MARIADB_GTID_LIST_EVENT,
		MariaStartEncryptionEvent:      replication.MARIADB_START_ENCRYPTION_EVENT,
		MariaCompressedQueryEvent:      replication.MARIADB_QUERY_COMPRESSED_EVENT,
		MariaCompressedWriteRowsEvent:  replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1,
		MariaCompressedUpdateRowsEvent: replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		MariaCompressedDeleteRowsEvent: replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1,
	} {
		if byte(ours) != byte(theirs) {
			t.Errorf("%v is %d, want %d", theirs, ours, theirs)
		}
	}
	if IgnorableFlag != replication.LOG_EVENT_IGNORABLE_F {
		t.Errorf("the ignorable flag is %#x", IgnorableFlag)
	}
}

func TestTaggedGTIDsAgreeWithGoMySQL(t *testing.T) {
	// Each field follows its doubled number, and a small value is doubled too.
	const head = "\x02\x00\x00" + "\x00\x02" + "\x02\x02\x04\x06\x08\x0a\x0c\x0e\x10\x12\x14\x16\x18\x1a\x1c\x1e\x20" +
		"\x04\x1c" + "\x06\x06tag" + "\x08\x00" + "\x0a\x04" + "\x0c\x64"
	const original, tail = "\x0e\x50", "\x10\x20" + "\x12\x10"
	for body, micros := range map[string]int64{head + tail: 50, head + original + tail: 40} {
		var theirs replication.GtidTaggedLogEvent
		ours, err := ParseStart(&Event{Type: TaggedGTIDEvent, Body: []byte(body)})
		if err := errors.Join(err, theirs.Decode([]byte(body))); err != nil {
			t.Fatal(err)
		}
		want := GTID{Source: uuid.UUID(theirs.SID), Tag: theirs.Tag, Number: uint64(theirs.GNO)}
		if ours.GTID != want || ours.CommitMicros != micros || int64(theirs.OriginalCommitTimestamp) != micros {
			t.Errorf("got %+v, and go-mysql %+v", ours, theirs)
		}
	}
}

func checksummed(kind EventType, body []byte) []byte {
	raw := rawEvent(kind, slices.Concat(body, make([]byte, 4)))
	binary.LittleEndian.PutUint32(raw[len(raw)-4:], crc32.ChecksumIEEE(raw[:len(raw)-4]))
	return raw
}

// parsers returns both parsers, ready for checksummed events.
func parsers(b *testing.B) (*Parser, *replication.BinlogParser) {
	format := make([]byte, 2+50+4+1+int(TaggedGTIDEvent)+1)
	copy(format, "\x04\x008.4.2")
	format[2+50+4], format[len(format)-1] = headerBytes, 1
	raw := checksummed(FormatDescriptionEvent, format)
	ours, theirs := new(Parser), replication.NewBinlogParser()
	theirs.SetVerifyChecksum(true)
	theirs.SetRenderJSONAsMySQLText(true)
	_, errOurs := ours.Parse(raw)
	_, errTheirs := theirs.Parse(raw)
	if err := errors.Join(errOurs, errTheirs); err != nil {
		b.Fatal(err)
	}
	return ours, theirs
}

func compare(b *testing.B, name string, ours, theirs func() error) {
	for i, step := range []func() error{ours, theirs} {
		b.Run(name+[]string{"/sluice", "/go-mysql"}[i], func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := step(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkAgainstGoMySQL is why this package decodes events itself. Events are parsed from their raw bytes,
// checksum included. Sluice's rows end as text, while go-mysql's would still have to be formatted.
//
// CPU time of the process for one operation, with -cpu 1 on a busy AMD EPYC, so trust the ratios more than the times:
//
//	                       Sluice               go-mysql
//	xid                    56 ns, 0 allocs      320 ns, 3 allocs
//	gtid                   140 ns, 0 allocs     400 ns, 3 allocs
//	query                  100 ns, 0 allocs     360 ns, 3 allocs
//	first table map        6900 ns, 25 allocs   1100 ns, 8 allocs
//	repeated table map     150 ns, 0 allocs     1600 ns, 8 allocs
//	rows (10 of them)      12000 ns, 0 allocs   37000 ns, 263 allocs
//	json                   320 ns, 0 allocs     3600 ns, 16 allocs
//	add to a MySQL set     48 ns, 0 allocs      180 ns, 1 allocs
//
// A first table map takes longer because it also describes the columns. It comes once for each shape of a table.
// MariaDB's sets are not go-mysql's, which logs a warning whenever a domain's numbers do not rise.
func BenchmarkAgainstGoMySQL(b *testing.B) {
	ours, theirs := parsers(b)
	event := func(name string, kind EventType, body []byte, decode func(Event) error) {
		raw := checksummed(kind, body)
		compare(b, name, func() error {
			e, err := ours.Parse(raw)
			if err != nil {
				return err
			}
			return decode(e)
		}, func() error {
			_, err := theirs.Parse(raw)
			return err
		})
	}
	event("xid", XIDEvent, make([]byte, 8), func(Event) error { return nil })
	gtid := make([]byte, 56)
	gtid[25] = replication.LogicalTimestampTypeCode
	event("gtid", GTIDEvent, gtid, func(e Event) error {
		_, err := ParseStart(&e)
		return err
	})
	event("query", QueryEvent, append(make([]byte, 14), "BEGIN"...), func(e Event) error {
		_, err := ParseQuery(e.Type, e.Body)
		return err
	})

	// A stream parses a table's layout once, and from then on only compares the event's bytes.
	ordersMap, ordersRows := fixture(b, "orders")
	event("first table map", TableMapEvent, ordersMap, func(e Event) error {
		_, err := layoutOf(e.Body)
		return err
	})
	known := string(ordersMap[8:])
	event("repeated table map", TableMapEvent, ordersMap, func(e Event) error {
		_, _, definition, err := SplitTableMap(e.Body)
		if string(definition) != known {
			return ErrMalformed
		}
		return err
	})

	rowsEvent := func(name string, tableMap, body []byte) {
		layout, err := layoutOf(tableMap)
		if err != nil {
			b.Fatal(err)
		}
		if _, err := theirs.Parse(checksummed(TableMapEvent, tableMap)); err != nil {
			b.Fatal(err)
		}
		body = slices.Clone(body)
		body[6] = 0 // at the end of a statement go-mysql would forget the table
		var rows Rows
		var batch source.Batch
		event(name, WriteRowsV2Event, body, func(e Event) error {
			batch.Reset()
			return errors.Join(rows.Open(e.Type, e.Body, layout, gateway.Change{}), rows.Decode(&batch))
		})
	}
	rowsEvent("rows", ordersMap, ordersRows)
	const table = "\x01\x00\x00\x00\x00\x00\x00\x00"
	// One JSON column, which holds {"id": 1, "name": "abcdefgh"}.
	const document = "\x00\x02\x00\x21\x00\x12\x00\x02\x00\x14\x00\x04\x00\x05\x01\x00\x0c\x18\x00idname\x08abcdefgh"
	rowsEvent("json", []byte(table+"\x01d\x00\x01t\x00\x01\xf5\x01\x04\x00\x04\x02\x01j"),
		[]byte(table+"\x02\x00\x01\xff\x00\x22\x00\x00\x00"+document))

	set, theirSet := &Set{mysql: gomysql.NewMysqlGTIDSet(), domains: map[uint32]GTID{}}, gomysql.NewMysqlGTIDSet()
	var next, theirNext GTID
	compare(b, "add to a MySQL set", func() error {
		next.Number++
		set.Add(next)
		return nil
	}, func() error {
		theirNext.Number++
		theirSet.AddGTIDWithTag(theirNext.Source, theirNext.Tag, int64(theirNext.Number))
		return nil
	})
}
