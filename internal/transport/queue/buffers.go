package queue

import (
	"math/bits"
	"sync"
)

// Packed bodies grow through sizes that are powers of two, and their buffers are used again.
const smallestBuffer, largestBuffer = 10, 20

var buffers [largestBuffer + 1]sync.Pool

// regrow moves body to a buffer that holds need bytes.
func regrow(body []byte, need int) []byte {
	var next []byte
	if class := max(bits.Len(uint(need-1)), smallestBuffer); class > largestBuffer {
		next = make([]byte, 0, need+need/4)
	} else if kept, ok := buffers[class].Get().(*[]byte); ok {
		next = (*kept)[:0]
	} else {
		next = make([]byte, 0, 1<<class)
	}
	next = append(next, body...)
	recycle(body)
	return next
}

// recycle takes a body that nothing refers to any more.
func recycle(body []byte) {
	if class := bits.Len(uint(cap(body))) - 1; class >= smallestBuffer && class <= largestBuffer && cap(body) == 1<<class {
		kept := body
		buffers[class].Put(&kept)
	}
}
