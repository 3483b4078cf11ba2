package ledger

// Delivery is how far a sink is behind the checkpoint, and why.
type Delivery struct {
	// Error is why its sends fail, or "". Stopped says that this needs a person.
	Error   string `json:"error,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`
	// Bytes is what its buffer holds.
	Bytes int64 `json:"bytes,omitempty"`
}
