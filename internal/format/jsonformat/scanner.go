package jsonformat

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/format/value"
)

// scanner reads the frequent events, with their members in the order in which the codec writes them.
// It leaves all else to the decoder, which alone says what is wrong with a line.
type scanner struct {
	jsontext.Scanner
	maps bool

	// The next line is likely to repeat these. The texts are as they were written.
	sourceText, positionText string
	table                    gateway.TableName
	position                 gateway.Position
	transaction              string

	members []keyMember
}

type keyMember struct{ name, text []byte }

func (decoder) NewScanner(maps bool) format.Scanner { return &scanner{maps: maps} }

func (s *scanner) Scan(line []byte, event *format.Event) bool {
	s.Reset(line)
	switch {
	case s.Take(`{"op":"`):
		s.row(event)
	case s.Take(`{"status":"BEGIN","id":`):
		event.Kind = format.Begin
		s.boundary(event, `,"sluice":{"kind":"begin"`)
	case s.Take(`{"status":"END","event_count":`):
		event.Kind, event.Count = format.End, s.Count()
		s.Need(`,"id":`)
		s.boundary(event, `,"sluice":{"kind":"end"`)
	default:
		event.Kind = format.Resolved
		s.Need(`{"sluice":{"kind":"resolved"`)
		s.place(event)
	}
	s.Need("}}")
	return s.Done()
}

func (s *scanner) boundary(event *format.Event, kind string) {
	event.Transaction = s.transactionID()
	s.Need(`,"ts_ms":`)
	event.Micros = s.Count() * 1000
	s.Need(kind)
	s.place(event)
}

func (s *scanner) row(event *format.Event) {
	event.Op = gateway.Op(s.Peek())
	if !s.Take("r") && !s.Take("c") && !s.Take("u") && !s.Take("d") {
		s.Fail()
	}
	s.Need(`","before":`)
	event.Before = value.MarkUnavailable(s.object(s.maps))
	s.Need(`,"after":`)
	event.After = value.MarkUnavailable(s.object(s.maps))
	s.Need(`,"ts_ms":`)
	s.Count()
	s.source(event)
	if s.Take(`,"transaction":{"id":`) {
		event.Transaction = s.transactionID()
		event.Order = s.optional(`,"total_order":`)
		s.Need("}")
	}
	s.Need(`,"sluice":{"id":`)
	event.ID = string(s.Text())
	s.place(event)
	if s.Take(`,"group":`) {
		event.Group = bytes.Clone(s.Skip())
	}
	event.Replay = s.Take(`,"replay":true`)
	event.Count = s.optional(`,"count":`)
	event.Fragment = s.small(s.optional(`,"fragment":`))
	s.Need(`,"key":`)
	s.key(event)
}

// object reads an object or null, and returns nil unless it is wanted.
func (s *scanner) object(wanted bool) (object map[string]any) {
	switch {
	case s.Peek() != '{':
		s.Need("null")
	case wanted:
		object, _ = s.Value().(map[string]any)
	default:
		s.Skip()
	}
	return object
}

func (s *scanner) optional(member string) int64 {
	if s.Take(member) {
		return s.Count()
	}
	return 0
}

func (s *scanner) small(n int64) int {
	if n > math.MaxInt32 {
		s.Fail()
	}
	return int(n)
}

func (s *scanner) transactionID() string {
	if id := s.Text(); string(id) != s.transaction {
		s.transaction = string(id)
	}
	return s.transaction
}

// coordinates are the members that may end a source block, in order. Events keep none of them.
var coordinates = [...]string{`,"snapshot":`, `,"txId":`, `,"lsn":`, `,"server_id":`, `,"gtid":`, `,"file":`, `,"pos":`}

func (s *scanner) source(event *format.Event) {
	if s.sourceText == "" || !s.Take(s.sourceText) {
		s.newTable()
	}
	event.Table, event.Micros = s.table, s.Count()*1000
	for _, member := range coordinates {
		if s.Peek() == ',' && s.Take(member) {
			s.Skip()
		}
	}
	s.Need("}")
}

func (s *scanner) newTable() {
	start := s.Offset()
	s.Need(`,"source":{"connector":`)
	s.Skip()
	s.Need(`,"name":`)
	s.Skip()
	s.Need(`,"db":`)
	table := gateway.TableName{Schema: s.Name()}
	if s.Take(`,"schema":`) {
		if schema := s.Name(); schema != "" {
			table.Schema = schema
		}
	}
	s.Need(`,"table":`)
	table.Name = s.Name()
	if !s.Take(`,"ts_ms":`) {
		s.Fail()
		return
	}
	s.table, s.sourceText = table, string(s.Since(start))
}

func (s *scanner) place(event *format.Event) {
	s.Need(`,"position":`)
	if text := s.Text(); len(text) == 0 || string(text) != s.positionText {
		written := string(text)
		position, err := gateway.ParsePosition(written)
		if err != nil {
			s.Fail()
			return
		}
		s.position, s.positionText = position, written
	}
	s.Need(`,"lane":`)
	event.Position, event.Lane = s.position, s.small(s.Count())
	if event.Lanes = s.small(s.optional(`,"lanes":`)); event.Lanes > 0 && event.Lane >= event.Lanes {
		s.Fail()
	}
}

func (s *scanner) key(event *format.Event) {
	start := s.Scanner
	if event.KeyText = s.plainKey(); event.KeyText != nil && !s.maps {
		return
	}
	s.Scanner = start
	key := s.object(true)
	if event.KeyText == nil && len(key) > 0 {
		event.KeyText, _ = json.Marshal(key) // fails only where the line is refused
	}
	if s.maps {
		event.Key = key
	}
}

// plainKey returns a key as json.Marshal spells it, or nil if that takes more than sorting its members.
func (s *scanner) plainKey() []byte {
	start := s.Offset()
	s.members = s.members[:0]
	for more := s.Take("{"); more; more = s.Take(",") {
		from := s.Offset()
		name := s.Text()
		s.Need(":")
		if s.Peek() == '{' || s.Peek() == '[' {
			return nil
		}
		s.Skip()
		s.members = append(s.members, keyMember{name, s.Since(from)})
	}
	if len(s.members) == 0 || !s.Take("}") {
		return nil
	}
	text := s.Since(start)
	for _, c := range text {
		if c == '\\' || c == '<' || c == '>' || c == '&' || c > '~' {
			return nil
		}
	}
	if len(s.members) == 1 {
		return text
	}
	slices.SortFunc(s.members, func(a, b keyMember) int { return bytes.Compare(a.name, b.name) })
	sorted := append(make([]byte, 0, len(text)), '{')
	for i, member := range s.members {
		if i > 0 && bytes.Equal(member.name, s.members[i-1].name) {
			return nil
		}
		sorted = append(append(sorted, member.text...), ',')
	}
	return jsontext.Close(sorted, '}')
}
