package producers

import "slices"

// HoldBack returns a producer that passes nothing on to inner until Flush.
// What it holds is not counted by Ready, so the caller bounds it by flushing.
func HoldBack(inner Producer) Producer { return &holdBack{Producer: inner} }

// keptBytes is the largest buffer that outlives a Flush.
const keptBytes = 2 << 20

type holdBack struct {
	Producer
	held []Message
	// data backs the held bodies and ids. When it grows, earlier ones keep the old array.
	data []byte
}

func (h *holdBack) Send(message Message) error {
	message.Body, message.ID = h.keep(message.Body), h.keep(message.ID)
	message.Group, message.Attributes = slices.Clone(message.Group), slices.Clone(message.Attributes)
	for i := range message.Attributes {
		message.Attributes[i].Value = h.keep(message.Attributes[i].Value)
	}
	h.held = append(h.held, message)
	return nil
}

func (h *holdBack) keep(b []byte) []byte {
	start := len(h.data)
	h.data = append(h.data, b...)
	return h.data[start:len(h.data):len(h.data)]
}

func (h *holdBack) Flush() error {
	for i := range h.held {
		if err := h.Producer.Send(h.held[i]); err != nil {
			h.held = h.held[i:]
			return err
		}
	}
	clear(h.held)
	h.held, h.data = h.held[:0], h.data[:0]
	if cap(h.data) > keptBytes {
		h.data = nil
	}
	return h.Producer.Flush()
}
