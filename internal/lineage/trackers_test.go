package lineage

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

func hiding(sink string, columns ...string) gateway.Sink {
	return gateway.Sink{Name: sink, Rules: []gateway.SinkRule{{TableRule: rule("users", columns, nil)[0]}}}
}

func reading(text string) *gateway.Expression {
	return &gateway.Expression{Text: text, Columns: strings.Fields(text)[:1]}
}

// filtering takes a where whose first word is a column.
func filtering(sink, table, where string) gateway.Sink {
	return gateway.Sink{Name: sink, Rules: []gateway.SinkRule{{TableRule: rule(table, nil, nil)[0], Where: reading(where)}}}
}

// sinks is a pipeline without rules of its own, which has sent the table users to the sinks of its last start.
type sinks struct {
	*Trackers
	t         *testing.T
	numbering string
	table     string
	records   map[string][]byte
	blocks    map[string][]ledger.Block
	found     source.Catalog
	news      News
}

func onBoth(t *testing.T, test func(*testing.T, *sinks)) {
	for kind, numbering := range map[string]string{"named": "", "numbered": "n"} {
		t.Run(kind, func(t *testing.T) {
			test(t, &sinks{t: t, numbering: numbering, table: users, records: map[string][]byte{}})
		})
	}
}

// prepare compiles as if a where needed nothing but its column.
func (s *sinks) prepare(list []gateway.Sink) (*gateway.Pipeline, Shaping, *ledger.Book) {
	pipeline := &gateway.Pipeline{Sinks: list, Source: gateway.Source{Tables: gateway.Patterns{rule("*", nil, nil)[0].Table}}}
	shaping := Shaping{Try: map[string]func(*gateway.Table, bool) []gateway.Finding{}, Blocks: map[string][]ledger.Block{}}
	for _, sink := range list {
		for _, rule := range sink.Rules {
			block := BlockOf(rule)
			if rule.Group != nil {
				block.Group = rule.Group.Text
			}
			if rule.Where != nil {
				block.Where = rule.Where.Text
				shaping.Try[sink.Name] = func(table *gateway.Table, _ bool) []gateway.Finding {
					if find(table, &sink, rule.Where.Columns[0]) == "" {
						return []gateway.Finding{{Level: gateway.Failure, Message: "no such column"}}
					}
					return nil
				}
			}
			shaping.Blocks[sink.Name] = append(shaping.Blocks[sink.Name], block)
		}
	}
	book, err := ledger.Decode(s.records)
	if err != nil {
		s.t.Fatal(err)
	}
	book.Head.Blocks, s.found = s.blocks, listing(s.numbering, byNumber{1: s.table})
	return pipeline, shaping, book
}

// find returns today's name of a column that a sink's block reads.
func find(table *gateway.Table, sink *gateway.Sink, name string) string {
	for _, column := range table.Columns {
		if column.Name == name || slices.Contains(shape.Rules{}.Column(shape.PastForSink(table, sink), column.Name).Formerly, name) {
			return column.Name
		}
	}
	return ""
}

func (s *sinks) start(list ...gateway.Sink) (edits []Stale) {
	pipeline, shaping, book := s.prepare(list)
	s.Trackers = Open(pipeline, shaping, book, s.found)
	if record := book.Tables[name("users")]; record != nil {
		edits = s.Edits(s.blocks, record)
	}
	s.blocks = shaping.Blocks
	s.save()
	return edits
}

func (s *sinks) record() *ledger.Table {
	record := &ledger.Table{Name: s.found.Tables[0].Table.TableName, Identity: fmt.Sprint(s.found.Tables[0].ID(), "/")}
	for _, sink := range s.pipeline.Sinks {
		record.Sinks = append(record.Sinks, sink.Name)
	}
	return record
}

func (s *sinks) save() {
	s.news = s.Take()
	maps.Copy(s.records, s.news.Now)
	maps.Copy(s.records, s.news.WhenPassed)
	maps.DeleteFunc(s.records, func(_ string, data []byte) bool { return data == nil })
	captured := s.found.Tables[0]
	at := captured.Table.TableName
	s.records[ledger.TableRecord(at)] = ledger.Encode(s.record())
	s.records[ledger.ShapeRecord(at)] = ledger.Encode(&ledger.Shape{Table: captured.Table, Past: s.Past(at, captured.Relation)})
}

// migrate renames the table and its columns, under a running streamer.
func (s *sinks) migrate(text string) {
	before, _ := parse(s.table)
	after, _ := parse(text)
	s.table, s.found = text, listing(s.numbering, byNumber{1: text})
	s.Look(s.found, func(gateway.TableName, uint32) bool { return false })
	if s.numbering == "" {
		renames := map[string]string{}
		for i, column := range before.Columns {
			if column.Name != after.Columns[i].Name {
				renames[column.Name] = after.Columns[i].Name
			}
		}
		s.Follow(source.Step{Kind: source.Altered, Table: before.TableName, Renames: renames})
		if before.TableName != after.TableName {
			s.Follow(source.Step{Kind: source.Renamed, From: before.TableName, Table: after.TableName})
		}
	}
	s.save()
}

func (s *sinks) visible() *gateway.Table {
	captured := s.found.Tables[0]
	view, err := shape.Rules{}.View(captured.Table, s.Past(captured.Table.TableName, captured.Relation))
	if err != nil {
		s.t.Fatal(err)
	}
	return view.Table
}

// wantSent takes the columns that each sink gets.
func (s *sinks) wantSent(want ...string) {
	s.t.Helper()
	for i := range s.pipeline.Sinks {
		sink := &s.pipeline.Sinks[i]
		view, err := shape.RulesOfSink(s.pipeline, sink).View(s.visible(), shape.PastForSink(s.visible(), sink))
		if err != nil {
			s.t.Fatal(err)
		}
		if got := strings.Join(namesOf(view.Table), " "); got != want[i] {
			s.t.Errorf("sink %s gets %q, want %q", sink.Name, got, want[i])
		}
	}
}

func (s *sinks) wantScoped(want int) {
	s.t.Helper()
	names := slices.DeleteFunc(slices.Collect(maps.Keys(s.records)), func(name string) bool { return !ledger.OutlastsReset(name) })
	if len(names) != want {
		s.t.Errorf("the state has %q, want %d records", names, want)
	}
}

func (s *sinks) wantCheck(level gateway.Level, text string, list ...gateway.Sink) {
	s.t.Helper()
	pipeline, shaping, book := s.prepare(list)
	findings := Check(pipeline, shaping, book, s.found)
	if !slices.ContainsFunc(findings, func(f gateway.Finding) bool { return f.Level == level && strings.Contains(f.Message, text) }) ||
		fails(findings) != (level == gateway.Failure) {
		s.t.Errorf("want a %s with %q, and no worse: %v", level, text, findings)
	}
}

func TestEachSinkFollowsItsOwnNames(t *testing.T) {
	onBoth(t, func(t *testing.T, s *sinks) {
		list := []gateway.Sink{hiding("a", "ssn"), hiding("b", "note"), filtering("c", "user*", "name is x"), {Name: "d"}}
		s.start(list...)
		s.migrate("people id nick tax remark")
		s.start(list...)
		s.wantSent("id nick remark", "id nick tax", "id nick tax remark", "id nick tax remark")
		past := shape.PastForSink(s.visible(), &list[2])
		if !shape.Follows(list[2].Rules[0].TableRule, name("people"), past) || find(s.visible(), &list[2], "name") != "nick" {
			t.Errorf("the where has lost its table or its column: %+v", past)
		}
	})
}

func TestSinksWithTheSameNamesShareTheirRecordsUntilOneChanges(t *testing.T) {
	onBoth(t, func(t *testing.T, s *sinks) {
		var list []gateway.Sink
		for i := range 50 {
			list = append(list, hiding(fmt.Sprint("tenant", i), "ssn"))
			list[i].Rules[0].Where = reading(fmt.Sprint("name is ", i))
		}
		s.start(list...)
		s.wantScoped(2)
		s.migrate("users id name tax note")
		list[1].Rules[0].Where = reading("note is 1")
		for range 2 {
			s.start(list[:3]...)
			s.wantSent("id name note", "id name note", "id name note")
			s.wantScoped(4)
		}
	})
}

func TestASinkKeepsItsPastUnderANewNameOrAfterATimeAway(t *testing.T) {
	onBoth(t, func(t *testing.T, s *sinks) {
		s.start(hiding("a", "ssn"))
		s.migrate("users id name tax note")
		renamed := hiding("b", "ssn")
		renamed.Rules[0].Group = reading("name")
		stored := s.Past(name("users"), s.found.Tables[0].Relation)
		s.start(renamed)
		s.wantSent("id name note")
		if past := s.Inherit(stored); past.OfSink("b").Columns == nil || past.OfSink("a").Columns != nil {
			t.Errorf("a stored shape's past has become %+v", past)
		}
		s.start(gateway.Sink{Name: "other"})
		s.start(renamed)
		s.start(renamed, gateway.Sink{Name: "twin", Rules: renamed.Rules})
		s.wantSent("id name note", "id name note")
	})
}

func TestARemovedBlockRevealsToItsSinkAloneAndLeavesNothingBehind(t *testing.T) {
	onBoth(t, func(t *testing.T, s *sinks) {
		s.start(hiding("a", "ssn"), hiding("b", "ssn"))
		s.start(gateway.Sink{Name: "a"}, hiding("b", "ssn"))
		if revealed := s.news.Revealed; len(revealed) != 1 || !slices.Equal(revealed[0].Sinks, []string{"a"}) {
			t.Errorf("revealed: %+v", revealed)
		}
		s.start(gateway.Sink{Name: "a"}, hiding("b", "ssn"))
		s.wantSent("id name ssn note", "id name note")
		s.start(gateway.Sink{Name: "a"}, gateway.Sink{Name: "b"})
		s.wantScoped(0)
	})
}

func TestAWhereCoversTheUnreadLogOfATableThatItKnowsByALaterName(t *testing.T) {
	s := &sinks{t: t, table: users, records: map[string][]byte{}}
	s.start(filtering("a", "users", "name is x"))
	s.table = "people id name ssn note"
	sink := filtering("a", "people", "name is x")
	if edits := s.start(sink); edits != nil {
		t.Errorf("stale: %+v", edits)
	}
	if past := s.Past(name("users"), nil).OfSink("a"); !shape.Follows(sink.Rules[0].TableRule, name("users"), past) {
		t.Errorf("the old name's rows are not filtered: %+v", past)
	}
}

func TestWhichEditsMakeATableStale(t *testing.T) {
	onBoth(t, func(t *testing.T, s *sinks) {
		block := func(edit func(*gateway.SinkRule)) gateway.Sink {
			sink := hiding("a")
			edit(&sink.Rules[0])
			return sink
		}
		none := gateway.Sink{Name: "a"}
		for _, c := range []struct {
			before, now gateway.Sink
			want        string
		}{
			{none, filtering("a", "users", "id < 5"), "the sink's where changed, deletes"},
			{filtering("a", "users", "id < 5"), filtering("a", "users", "id < 6"), "the sink's where changed, deletes"},
			{filtering("a", "users", "id < 5"), none, "the sink's where changed"},
			{filtering("a", "users", "id < 5"), filtering("a", "u*", "id < 5"), ""},
			{none, filtering("a", "other", "id < 5"), ""},
			{none, hiding("a", "ssn"), ""},
			{none, block(func(r *gateway.SinkRule) { r.WhenChanged = []string{"name"} }), "the sink's when_changed changed"},
			{block(func(r *gateway.SinkRule) { r.Rename = map[string]string{"name": "nick"} }), none, "the sink's rename changed"},
			{block(func(r *gateway.SinkRule) { r.MaskKey = "a" }), block(func(r *gateway.SinkRule) { r.MaskKey = "b" }), "the sink's mask_key changed"},
		} {
			other := filtering("b", "users", "id < 9")
			s.start(c.before, other)
			var got string
			for _, stale := range s.start(c.now, other) {
				if got += stale.Reason; stale.Deletes {
					got += ", deletes"
				}
				if !slices.Equal(stale.Sinks, []string{"a"}) {
					t.Errorf("it is stale for %q", stale.Sinks)
				}
			}
			if got != c.want {
				t.Errorf("from %+v to %+v: got %q, want %q", c.before.Rules, c.now.Rules, got, c.want)
			}
		}
	})
}

func TestCheckOfASinksBlocks(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *sinks) {
		grouped, renaming := hiding("a", "ssn"), hiding("a")
		grouped.Rules[0].Group, renaming.Rules[0].Rename = reading("name"), map[string]string{"nme": "nick"}
		s.wantCheck(gateway.Failure, `sink "a": the table block for s.users hides column "snn"`, hiding("a", "snn"))
		s.wantCheck(gateway.Failure, `renames column "nme"`, renaming)
		s.wantCheck(gateway.Failure, "matches no table that the sink takes", filtering("a", "usres", "id"))
		s.wantCheck(gateway.Failure, "no such column", filtering("a", "users", "nme"))

		s.start(grouped, filtering("b", "users", "note"))
		s.wantCheck(gateway.Warning, "hides nothing", hiding("b", "snn"))
		s.wantCheck(gateway.Failure, `hides column "snn"`, hiding("new", "snn"))
		s.wantCheck(gateway.Failure, "another group", gateway.Sink{Name: "a"})
		s.wantCheck(gateway.OK, `"ssn" (excluded)`, hiding("renamed", "ssn"))

		s.table = "users id name ssn -"
		s.wantCheck(gateway.Warning, "no such column", filtering("b", "users", "note"))
		s.wantCheck(gateway.Failure, "no such column", filtering("b", "users", "nte"))
	})
}

func TestWhatAColumnsDriftMeansForEachSink(t *testing.T) {
	onBoth(t, func(t *testing.T, s *sinks) {
		s.start(hiding("hides", "ssn"), filtering("reads", "users", "ssn is x"), gateway.Sink{Name: "gets"})
		s.migrate("users id name tax note")
		for renamed, want := range map[bool]string{true: "[reads gets] false;", false: "[reads] true;[gets] false;"} {
			var got string
			for _, stale := range s.Drifts(s.record(), s.found.Tables[0].Relation, source.Drift{Column: "tax", Renamed: renamed}) {
				got += fmt.Sprint(stale.Sinks, stale.Deletes, ";")
			}
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
