package queue

// A timer is its owner's place in a timerHeap. The zero value is stopped.
type timer[T any] struct {
	at    int64
	place int // index in the heap, plus one
	owner T
}

// A timerHeap is a binary heap of timers, with the earliest on top.
type timerHeap[T any] []*timer[T]

// next returns the earliest time, if any timer is set.
func (h timerHeap[T]) next() (int64, bool) {
	if len(h) == 0 {
		return 0, false
	}
	return h[0].at, true
}

// due returns the owner of the earliest timer, if its time has come.
func (h timerHeap[T]) due(now int64) (owner T, ok bool) {
	if len(h) == 0 || h[0].at > now {
		return owner, false
	}
	return h[0].owner, true
}

// set starts or moves a timer.
func (h *timerHeap[T]) set(t *timer[T], owner T, at int64) {
	if t.place == 0 {
		*h = append(*h, t)
		t.place, t.owner = len(*h), owner
	} else if t.at == at {
		return
	}
	t.at = at
	h.sift(t, t.place-1)
}

// stop removes a timer, if it is set.
func (h *timerHeap[T]) stop(t *timer[T]) {
	if t.place == 0 {
		return
	}
	n := len(*h) - 1
	last := (*h)[n]
	(*h)[n] = nil
	*h = (*h)[:n]
	if last != t {
		h.sift(last, t.place-1)
	}
	t.place = 0
}

// sift puts t where it belongs, starting from the vacant index i.
func (h timerHeap[T]) sift(t *timer[T], i int) {
	for i > 0 && h[(i-1)/2].at > t.at {
		h.put(i, h[(i-1)/2])
		i = (i - 1) / 2
	}
	for child := 2*i + 1; child < len(h); child = 2*i + 1 {
		if child+1 < len(h) && h[child+1].at < h[child].at {
			child++
		}
		if h[child].at >= t.at {
			break
		}
		h.put(i, h[child])
		i = child
	}
	h.put(i, t)
}

func (h timerHeap[T]) put(i int, t *timer[T]) { h[i], t.place = t, i+1 }
