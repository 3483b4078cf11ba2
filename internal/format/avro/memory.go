package avro

import (
	"context"
	"errors"
	"sync"

	"github.com/sluice/sluice/gateway"
)

// NewMemory returns a registry for single-object framing, for messages that never leave the process.
func NewMemory() Registry { return &memory{} }

type memory struct{ schemas sync.Map }

func (m *memory) Register(ctx context.Context, subject, schema string) ([]byte, error) {
	header, err := register(ctx, nil, subject, schema)
	if err == nil {
		m.schemas.Store(string(header), schema)
	}
	return header, err
}

func (m *memory) Lookup(_ context.Context, header []byte) (string, error) {
	if schema, ok := m.schemas.Load(string(header)); ok {
		return schema.(string), nil
	}
	return "", &gateway.Problem{Err: errors.New("the Avro message was not written by this process"), Fix: "give the reader the registry or the folder that the writer used"}
}

func (m *memory) Check(context.Context) error { return nil }
