package awscall

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	// keptBody is the largest buffer that is used again.
	keptBody = 2 << 20
	// smallBody is the largest body that fits the connection's write buffer beside its headers.
	smallBody = writeBuffer - 2<<10
)

// Body is the JSON of one request, in a buffer that is used again. The SDK's own
// serializer grows a new buffer from 1 KB for each, which doubles the cost of a batch.
type Body struct{ JSON []byte }

var bodies = sync.Pool{New: func() any { return new(Body) }}

type bodyKey struct{}

// NewBody returns an empty body with room for size bytes, and a context under which
// a client with [WithBodies] sends it in place of its input's own JSON.
func NewBody(ctx context.Context, size int) (context.Context, *Body) {
	b := bodies.Get().(*Body)
	if b.JSON = b.JSON[:0]; cap(b.JSON) < size {
		b.JSON = make([]byte, 0, size+size/8)
	}
	return context.WithValue(ctx, bodyKey{}, b), b
}

// Release is called once the call has returned. By then the SDK has cut the HTTP client off from the buffer.
func (b *Body) Release() {
	if cap(b.JSON) <= keptBody {
		bodies.Put(b)
	}
}

// WithBodies wraps a client's JSON protocol. Endpoints, headers, signing and answers remain the SDK's.
func WithBodies(protocol smithyhttp.ClientProtocol) smithyhttp.ClientProtocol {
	return withBodies{protocol}
}

type withBodies struct{ smithyhttp.ClientProtocol }

type noMembers struct{}

func (noMembers) Serialize(smithy.ShapeSerializer) {}

func (p withBodies) SerializeRequest(ctx context.Context, schema *smithy.OperationSchema, in smithy.Serializable, request *smithyhttp.Request) error {
	body, ok := ctx.Value(bodyKey{}).(*Body)
	if !ok {
		return p.ClientProtocol.SerializeRequest(ctx, schema, in, request)
	}
	if err := p.ClientProtocol.SerializeRequest(ctx, schema, noMembers{}, request); err != nil {
		return err
	}
	filled, err := request.SetStream(bytes.NewReader(body.JSON))
	if err == nil {
		*request = *filled
	}
	return err
}

// inline gives a small request a body that net/http knows to be in memory. It sends any
// other apart from its headers, through a new 32 KB buffer. Without GetBody it still never resends one.
func inline(request *http.Request) error {
	if request.Body == nil || request.ContentLength <= 0 || request.ContentLength > smallBody {
		return nil
	}
	data := make([]byte, request.ContentLength)
	if _, err := io.ReadFull(request.Body, data); err != nil {
		return err
	}
	request.Body = io.NopCloser(bytes.NewReader(data))
	return nil
}
