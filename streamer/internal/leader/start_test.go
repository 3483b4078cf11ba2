package leader

import (
	"log/slog"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

// The simulation runs a whole leader. These tests have what its one server and like sinks leave out.

type sink struct {
	wiring.Sink
	inProcess bool
	settle    time.Duration
	backlog   wiring.Backlog
}

func (s sink) Ordered() bool             { return false }
func (s sink) Backlog() wiring.Backlog   { return s.backlog }
func (s sink) InProcess() bool           { return s.inProcess }
func (s sink) SettleTime() time.Duration { return s.settle }

type onServer struct {
	Feed
	name string
}

func (s onServer) Server() string { return s.name }

func newLeader(t *testing.T, server string, book *ledger.Book) *Leader {
	l := parttest.Loop(t)
	return New(l.Context, Config{
		Pipeline: &gateway.Pipeline{Semantics: gateway.AtLeastOnce, Sinks: []gateway.Sink{
			{Name: "stream", Mode: gateway.LowLatency}, {Name: "file", Mode: gateway.LowLatency}, {Name: "ordered", Mode: gateway.DDLConsistent},
		}},
		Sinks: []wiring.Sink{sink{settle: time.Second}, sink{inProcess: true}, sink{settle: time.Minute}},
		Feed:  onServer{name: server}, Loop: l, Log: slog.New(slog.DiscardHandler), Monitor: &monitor.Monitor{},
	}, book)
}

func TestOnlyAJobsOwnSinksDecideHowItsRowsTravel(t *testing.T) {
	l := newLeader(t, "", &ledger.Book{})
	direct := func(sinks ...string) bool { return l.direct(&ledger.Job{Sinks: sinks}) }
	parttest.Equal(t, "in this process", direct("stream", "file"), true)
	parttest.Equal(t, "to a consistent sink", direct("stream", "ordered"), false)
	parttest.Equal(t, "withholding", l.direct(&ledger.Job{Sinks: []string{"stream"}, Withhold: []string{"stream"}}), false)
	l.config.Pipeline.Snapshot.Function = "function"
	parttest.Equal(t, "from a function", direct("stream"), true)
	parttest.Equal(t, "from a function to a file", direct("stream", "file"), false)
	l.config.Pipeline.Semantics = gateway.ExactlyOnce
	parttest.Equal(t, "exactly once", direct("stream"), false)

	parttest.Equal(t, "a file's settle time", l.settleTime([]string{"file"}), 0)
	parttest.Equal(t, "that of two sinks", l.settleTime([]string{"stream", "file"}), time.Second)
	parttest.Equal(t, "that of all", l.settleTime(nil), time.Minute)
}

func TestAnotherServerStartsAGenerationAndDropsTheCuts(t *testing.T) {
	for server, want := range map[string][]string{"same": {"blob"}, "another": nil} {
		cut := &ledger.Job{State: ledger.Running, Pieces: []*ledger.Piece{{Cut: &ledger.Cut{Blob: "blob"}}}}
		uncut := &ledger.Job{State: ledger.Running, Rows: 5}
		book := &ledger.Book{Head: ledger.Head{Server: "same", Generation: 1}, Jobs: []*ledger.Job{cut, uncut}}
		newLeader(t, server, book)
		parttest.Equal(t, "the cuts", cut.Blobs(), want)
		parttest.Equal(t, "the other job's rows", uncut.Rows, 5)
		parttest.Equal(t, "a new generation", book.Head.Generation > 1, server == "another")
		parttest.Equal(t, "the server", book.Head.Server, server)
	}
}

func TestASnapshotKeepsOutOfABufferUnlessThatHelpsAnotherSink(t *testing.T) {
	l := newLeader(t, "", &ledger.Book{})
	l.config.Pipeline.Sinks[0].BufferLimit = 100
	alone, both := &ledger.Job{Sinks: []string{"stream"}}, &ledger.Job{Sinks: []string{"stream", "file"}}
	for backlog, want := range map[wiring.Backlog][2]bool{
		{}:                                       {false, false},
		{Behind: true}:                           {true, false},
		{Behind: true, Failing: true}:            {false, false},
		{Behind: true, Failing: true, Bytes: 51}: {true, true},
	} {
		l.config.Sinks[0] = sink{backlog: backlog}
		parttest.Equal(t, "who waits", [2]bool{l.waits(alone) != "", l.waits(both) != ""}, want)
		parttest.Equal(t, "rows go straight to the sinks", l.direct(both), !backlog.Behind)
	}
}
