package pgoutput

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/visibility"
)

const hexMark = `\x`

// message reads what pg_logical_emit_message wrote.
func (d *Decoder) message(batch *source.Batch, c *cursor) error {
	transactional, end, prefix := c.byte()&1 != 0, c.uint64(), c.string()
	content := c.bytes(int(c.uint32()))
	if err := c.finish(); err != nil {
		return err
	}
	if prefix == visibility.WatermarkPrefix {
		d.watermark = d.watermark || d.InTransaction
		return nil
	}
	if d.Messages == nil {
		return nil
	}
	table := d.Messages(prefix, transactional)
	if table == nil {
		return nil
	}
	if !d.InTransaction {
		return fmt.Errorf("%w: a logical message lacks its transaction", ErrMalformed)
	}
	// A row's LSN is where its record starts, but a message's is where it ends. That may be the next row's, whose index must not move.
	d.advanceIndex(end - 1)
	batch.Alloc(len(prefix))
	row := batch.Row(1)
	row[0].Data = asText(batch, content)
	d.append(batch, gateway.OpCreate, table, nil, row)
	return nil
}

// asText copies text, and spells all else as a bytea. Text that could be taken for that is spelled so too.
func asText(batch *source.Batch, content []byte) []byte {
	if utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 && !bytes.HasPrefix(content, []byte(hexMark)) {
		return batch.Copy(content)
	}
	text := batch.Alloc(len(hexMark) + hex.EncodedLen(len(content)))
	hex.Encode(text[copy(text, hexMark):], content)
	return text
}
