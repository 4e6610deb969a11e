package tcp

import (
	"math/bits"
	"sync"
)

const (
	// minBuffer is the smallest size class. Each next one is twice as large.
	minBuffer = 16 << 10
	// bufferSlack is added to every class, so that a body whose size is a power
	// of two fits along with its command line.
	bufferSlack = 2 << 10
)

// A buffer is memory on loan from a pool that all connections share.
type buffer struct{ bytes []byte }

var bufferPools [19]sync.Pool // by size class: enough for any size that 32 bits can claim

func sizeClass(size int) int {
	return bits.Len(uint(max(size-bufferSlack-1, 0) / minBuffer))
}

// getBuffer returns a buffer of at least size bytes, with any content.
func getBuffer(size int) *buffer {
	class := sizeClass(size)
	if b, ok := bufferPools[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{make([]byte, minBuffer<<class+bufferSlack)}
}

func (b *buffer) release() { bufferPools[sizeClass(len(b.bytes))].Put(b) }
