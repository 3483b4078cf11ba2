package sink

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/producers"
)

// logEvery is the least time between two warnings of one kind.
const logEvery = 30 * time.Second

// Stats is a Target's counters.
type Stats struct {
	// Events counts the changes that passed the filters.
	Events int64
	// Messages and Bytes count what was acknowledged. In a file a message is a line.
	Messages, Bytes int64
	// Retries counts the times that a message had to be sent again.
	Retries int64
	// QueuedBytes is the memory held now by messages that are not yet stored.
	QueuedBytes int64
}

// meter counts for all of a Target's sinks, and logs sparingly for them.
type meter struct {
	log  *slog.Logger
	mode gateway.Mode

	events, messages, bytes, retries, queued atomic.Int64

	mu sync.Mutex
	// failing holds the cause for each observer whose sends keep failing.
	failing                map[*producers.Observer]error
	retryLogged, hotLogged time.Time
}

func newMeter(log *slog.Logger, mode gateway.Mode) *meter {
	return &meter{log: log, mode: mode, failing: map[*producers.Observer]error{}}
}

func (m *meter) stats() Stats {
	return Stats{Events: m.events.Load(), Messages: m.messages.Load(), Bytes: m.bytes.Load(), Retries: m.retries.Load(), QueuedBytes: m.queued.Load()}
}

func (m *meter) failure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, cause := range m.failing {
		return cause
	}
	return nil
}

// observer returns an Observer for one sender.
func (m *meter) observer() producers.Observer {
	o := &producers.Observer{
		Queued:  func(delta int) { m.queued.Add(int64(delta)) },
		Stored:  func(messages, bytes int) { m.messages.Add(int64(messages)); m.bytes.Add(int64(bytes)) },
		Retried: m.retried,
		Hot:     m.hot,
	}
	o.Failing = func(cause error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if cause != nil {
			m.failing[o] = cause
		} else {
			delete(m.failing, o)
		}
	}
	return *o
}

func (m *meter) retried(messages int, cause error) {
	if total := m.retries.Add(int64(messages)); m.due(&m.retryLogged) {
		m.log.Warn("sending failed and is being retried", "retries", total, "cause", cause)
	}
}

func (m *meter) hot(table *gateway.Table, waiting int) {
	if table == nil || !m.due(&m.hotLogged) {
		return
	}
	message := "a hot key causes lag: its changes leave one per round trip, to stay in order"
	if m.mode != gateway.LowLatency {
		message = "a busy lane causes lag: its events leave one per round trip, to stay in order"
	}
	unpacked := formats.Table.Where(func(t *format.Type) bool { return t.Single }).Names()
	fix := fmt.Sprintf(`set packing = "batch", which every format but %s allows`, declare.Choice(unpacked))
	fix += `; or on Kinesis "kpl", if its readers unpack aggregates`
	m.log.Warn(message, "table", table.String(), "waiting", waiting, "fix", fix)
}

func (m *meter) due(last *time.Time) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(*last) < logEvery {
		return false
	}
	*last = time.Now()
	return true
}
