package queue

import (
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/producers"
)

// Entry is one message, from when it is queued until no copy of it can still land.
type Entry struct {
	Lane int
	// Route is what chooses its shard.
	Route uint64
	// ID is the deduplication id, for transports that ask for one. Retries repeat it.
	ID   string
	Body []byte
	// Group and Attributes are the message's.
	Group      []byte
	Attributes []producers.Attribute
	// Table is that of the first event, or nil.
	Table *gateway.Table
	// Delivery is set by the transport.
	Delivery transport.Delivery

	key uint64
	// absorbed is the bodies that follow Body, until it is framed.
	absorbed      [][]byte
	absorbedBytes int
	// successor is the next entry of the same key, and link the next in a list.
	successor, link *Entry
	epoch           *epoch
	// cost is the memory counted against the queue's bound, and size the most that it adds to a request.
	cost, size, labels int
	// joinable entries take more bodies, until they are first sent.
	joinable, listed, framed, stuck bool

	failures int
	failedAt time.Time
	// settles is when the last unanswered copy can no longer land. A later
	// refusal or acknowledgement does not bring it forward.
	settles time.Time
	// due is when a waiting entry is sent again or, if stored, is finished.
	due time.Time
}

// chain is the unfinished entries of one key. Only its first is ever sent.
type chain struct {
	last   *Entry
	length int
}

// epoch counts the unfinished entries queued between two calls of Mark.
type epoch struct {
	unfinished int
	// done is closed when this epoch and all before it are finished.
	done chan struct{}
}

// list is a first-in, first-out list of entries.
type list struct{ first, last *Entry }

func (l *list) push(e *Entry) {
	if l.first == nil {
		l.first = e
	} else {
		l.last.link = e
	}
	l.last = e
}

func (l *list) pop() {
	e := l.first
	if l.first, e.link = e.link, nil; l.first == nil {
		l.last = nil
	}
}

// timetable is a heap of entries by due time.
type timetable []*Entry

func (t timetable) Len() int           { return len(t) }
func (t timetable) Less(i, j int) bool { return t[i].due.Before(t[j].due) }
func (t timetable) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *timetable) Push(e any)        { *t = append(*t, e.(*Entry)) }

func (t *timetable) Pop() any {
	last := len(*t) - 1
	e := (*t)[last]
	(*t)[last], *t = nil, (*t)[:last]
	return e
}
