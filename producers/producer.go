// Package producers is the writing side of a sink: the interface that every
// transport implements, and [HoldBack]. Each transport has a folder below,
// and pipeline.WithDestination takes one of your own.
//
// A producer knows lanes, keys and bytes, but no format and no transaction. It
// promises that messages with one key are first stored in the order in which it
// took them, whatever fails, and that it drops none: it tries again for ever,
// or stops with an error.
package producers

import (
	"context"
	"crypto/sha256"
	"errors"
	"math"
	"time"

	"github.com/sluice/sluice/gateway"
)

// Producer queues messages and sends them. Calls must not overlap, except that
// Close and the functions that Mark returns may be called at any time.
// Once it has stopped, every call returns the reason.
type Producer interface {
	// Send copies a message into the queue. It never blocks. The message may
	// leave at once, or wait for company until Flush.
	Send(Message) error
	// Flush lets everything queued leave as soon as its order allows. It never blocks.
	Flush() error
	// Ready blocks while the queue is full. Calling it between sends is what bounds memory.
	Ready(context.Context) error
	// Mark returns a function that waits until all that was flushed before Mark is
	// stored and durable, and no unanswered copy of it can still land.
	Mark() (stored func(context.Context) error)
	// Close abandons what is queued or in flight, and waits for the producer's
	// goroutines. An abandoned request may still land.
	Close()
}

// ErrClosed is returned after Close.
var ErrClosed = errors.New("the producer is closed")

// Message is one or more whole events of one lane.
type Message struct {
	Lane int
	// Key names the messages that must stay in order. With packing, the whole lane does.
	Key  uint64
	Body []byte
	// ID, if set, is repeated by a resend from any process, so that a destination
	// can drop the copy. It is up to 120 ASCII letters, digits and punctuation
	// marks. Packing ignores it.
	ID []byte
	// Alone keeps the message from being packed with others.
	Alone bool
	// Verbatim sends Body alone and without Framing. It is text, except that a sink which compresses
	// or aggregates may send a binary message to a destination that has a size limit and is not Text.
	Verbatim bool
	// Table, if set, is named in errors and warnings.
	Table *gateway.Table
	// Group, if not nil, is the message group or partition key, in place of the lane's. It and Attributes
	// belong to the custom format, which is never packed.
	Group      []byte
	Attributes []Attribute
}

// Attribute goes with a message where the destination has a place for it.
type Attribute struct {
	Name   string
	Value  []byte
	Number bool
}

// LabelBytes is the most that Group and Attributes add to a message's size.
func (m *Message) LabelBytes() int {
	const mostGroupBytes, typeBytes = 1024, len("String")
	size := min(len(m.Group), mostGroupBytes)
	if m.Group != nil {
		size = max(size, 2*sha256.Size) // as a digest
	}
	for _, a := range m.Attributes {
		size += len(a.Name) + typeBytes + len(a.Value)
	}
	return size
}

// Destination is a stream, queue or file. Any number of producers may write to it at once.
type Destination interface {
	Limits() Limits
	NewProducer(Options) Producer
	// Close is called after that of its producers.
	Close() error
}

// Limits describes a destination.
type Limits struct {
	// MessageBytes is the size of the largest message, or 0 if any size goes.
	MessageBytes int
	// Text is set if binary messages travel as base64.
	Text bool
	// Unordered is set if the destination keeps no order.
	Unordered bool
	// Shards is a stream's number of open shards.
	Shards int
}

// MaxBody returns the size of the largest Body that fits in a message.
func (l Limits) MaxBody(framing Framing) int {
	switch {
	case l.MessageBytes == 0:
		return math.MaxInt
	case l.Text && framing.Binary:
		return l.MessageBytes/4*3 - framing.Overhead
	}
	return l.MessageBytes - framing.Overhead
}

// PackedBody returns the size up to which bodies are joined. It stays within
// what a Kinesis shard takes in a second, even where larger messages are allowed.
func (l Limits) PackedBody(framing Framing) int { return min(l.MaxBody(framing), 1_000_000) }

// Framing says how bodies become a message. The zero value joins them end to end.
type Framing struct {
	// Frame appends a message that holds the joined bodies. It must be safe for concurrent use.
	Frame func(dst, bodies []byte) []byte
	// Overhead is the most that Frame adds.
	Overhead int
	// Binary is set if messages are not text.
	Binary bool
}

// Append appends a message as it is stored when it is not packed with others.
func (f Framing) Append(dst []byte, message Message) []byte {
	if f.Frame == nil || message.Verbatim {
		return append(dst, message.Body...)
	}
	return f.Frame(dst, message.Body)
}

// Options configures a producer. The zero value has one lane and does not pack.
type Options struct {
	Lanes int
	// Pack joins the bodies that gather while their lane's last message is in flight.
	Pack    bool
	Framing Framing
	// SettleTime is how long a request without an answer may still land.
	SettleTime time.Duration
	// Guard, if set, is called before every request or write, from any goroutine.
	// An error stops the producer.
	Guard func() error
	// Background gives the producer a smaller queue and longer pauses after a
	// refusal, so that it yields to the destination's other producers.
	Background bool
	// Peers, if not 0, is how many processes may be writing as this one does. They share the destination's rate.
	Peers    int
	Observer Observer
}

// Observer follows a producer. Its functions may be nil. They are called from
// any goroutine, and must neither block nor call the producer.
type Observer struct {
	// Queued reports a change in the bytes held.
	Queued func(delta int)
	// Stored reports acknowledged messages.
	Stored func(messages, bytes int)
	// Retried reports messages that will be sent again.
	Retried func(messages int, cause error)
	// Failing reports the cause while sends keep failing, and nil when that ends.
	Failing func(cause error)
	// Hot reports that many messages are waiting in line behind one key.
	Hot func(table *gateway.Table, waiting int)
	// Stopped reports, once, the error that stopped the producer. Close is not reported.
	Stopped func(cause error)
}
