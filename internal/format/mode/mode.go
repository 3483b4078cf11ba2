// Package mode holds the encoder of each sink mode. An encoder chooses lanes,
// adds control events, has a codec spell them, and tells its Output when to write
// and when to wait. Package convention describes the result.
//
// An encoder starts no goroutine, reads no clock and knows no transport. After
// an error it must not be used again.
package mode

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/convention"
)

// Encoder turns changes into pieces.
type Encoder interface {
	// Append takes a change, and keeps no reference to its rows.
	Append(context.Context, *gateway.Change) error
	// Resolve says that no transaction is open, and that every change up to the
	// position has been appended. All that the encoder holds is written.
	Resolve(context.Context, gateway.Position) error
	// Owes reports whether Announce would tell the lanes anything.
	Owes() bool
	// Announce sends resolved to every lane, if there was data since it last did
	// and nothing was appended since Resolve. The caller decides how often.
	Announce(context.Context) error
}

// Output is the sink as an encoder sees it. A piece that is only taken may wait.
type Output interface {
	// Take copies a piece.
	Take(context.Context, *Piece) error
	// Write lets all that was taken leave. It blocks only while the sink is full.
	Write(context.Context) error
	// WriteAndWait returns when all that was taken is stored, with no copy still on its way.
	WriteAndWait(context.Context) error
}

// Piece is encoded events of one lane that must not be parted. It is larger than
// Settings.PieceBytes only if it is a single event.
type Piece struct {
	Lane int
	// Key names the pieces that must stay in order.
	Key  uint64
	Body []byte
	// Alone asks for a message of its own.
	Alone bool
	// Change is the piece's last change, or nil if it holds only control events.
	Change *gateway.Change
}

// Settings is what an encoder is made from.
type Settings struct {
	Mode        gateway.Mode
	PartitionBy gateway.Partitioning
	Lanes       int
	// LaneOrder says that the output orders whole lanes anyway, and needs no keys.
	LaneOrder bool
	// Snapshot says that only snapshot rows will come.
	Snapshot bool
	// PieceBytes is the most that goes in one piece.
	PieceBytes int
}

// New returns the encoder of a mode.
func New(settings Settings, codec format.Codec, output Output) Encoder {
	b := base{Settings: settings, codec: codec, output: output, loneBarriers: codec.Framing().LoneBarriers}
	switch settings.Mode {
	case gateway.DDLConsistent:
		return &ddlConsistent{base: b}
	case gateway.TxnConsistent:
		return &txnConsistent{ddlConsistent: ddlConsistent{base: b}, parts: make([]part, settings.Lanes)}
	}
	return &lowLatency{b}
}

const (
	// writeEvery is how many bytes may gather before a write, where no Resolve brings one sooner.
	writeEvery = 256 << 10
	// keptBytes is the largest buffer that is used again.
	keptBytes = 4 << 20
)

// base is what all encoders share.
type base struct {
	Settings
	codec        format.Codec
	output       Output
	loneBarriers bool

	hasher    convention.Hasher
	buffer    []byte
	piece     Piece
	unwritten int
}

func (b *base) lane(change *gateway.Change) int {
	switch {
	case b.Lanes == 1:
		return 0
	case b.PartitionBy == gateway.ByTable:
		return convention.Lane(b.hasher.Hash(change.Table, nil), b.Lanes)
	}
	return convention.Lane(b.hasher.Hash(change.Table, change.KeyRow()), b.Lanes)
}

// emit encodes one change as a piece.
func (b *base) emit(ctx context.Context, change *gateway.Change, route format.Route, key uint64) (err error) {
	route.Lanes = b.Lanes
	if b.buffer, err = b.codec.AppendChange(ctx, b.buffer[:0], change, route); err != nil {
		return err
	}
	return b.hand(ctx, Piece{Lane: route.Lane, Key: key, Alone: route.Barrier && b.loneBarriers, Change: change})
}

// hand passes the buffer to the output, unless it is empty, and empties it.
func (b *base) hand(ctx context.Context, piece Piece) error {
	if len(b.buffer) == 0 {
		return nil
	}
	b.piece = piece
	b.piece.Body = b.buffer
	b.unwritten += len(b.buffer)
	err := b.output.Take(ctx, &b.piece)
	b.piece.Body = nil
	if b.buffer = b.buffer[:0]; cap(b.buffer) > keptBytes {
		b.buffer = nil
	}
	if err != nil || b.unwritten < writeEvery {
		return err
	}
	return b.write(ctx)
}

func (b *base) write(ctx context.Context) error {
	if b.unwritten == 0 {
		return nil
	}
	b.unwritten = 0
	return b.output.Write(ctx)
}

// broadcast sends a change to every lane, so that nothing on any lane crosses it.
func (b *base) broadcast(ctx context.Context, change *gateway.Change, route format.Route) error {
	if err := b.output.WriteAndWait(ctx); err != nil {
		return err
	}
	for route.Lane = range b.Lanes {
		if err := b.emit(ctx, change, route, uint64(route.Lane)); err != nil {
			return err
		}
	}
	b.unwritten = 0
	return b.output.WriteAndWait(ctx)
}
