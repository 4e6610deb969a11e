package diskqueue

import "testing"

func TestForgetFreesBlocksThatSpanSegments(t *testing.T) {
	s, sh := NewCache(CacheOptions{}), new(cachedBlocks)
	for first := uint64(5); first < 50; first += 10 {
		s.growTail(sh, s.newBlock(1), 1, run{first, first + 10})
	}
	for first := uint64(0); first < 50; first += 10 {
		s.forget(sh, nil, run{first, first + 10}, 0)
	}
	if len(sh.blocks) != 1 || sh.blocks[0] != sh.tail {
		t.Errorf("%d blocks are cached, want only the tail", len(sh.blocks))
	}
}
