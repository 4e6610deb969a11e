package diskqueue

import "fmt"

// A Message is valid until the next Get or Release of its [Reader]. Its bytes
// are shared with other readers, and must not be changed.
type Message struct {
	Seq  uint64
	Time int64
	Tags []byte // of the entry that it came in; nil if there were none
	Body []byte
}

// A Reader gets messages by sequence, fastest in rising order. It is for one
// goroutine at a time. Until Release it pins a block of memory, from which it
// may still serve messages that have since been freed.
type Reader struct {
	log *Log
	msg Message

	view          // its run is narrowed to sequences that the log held when it was pinned
	serial uint64 // of the block that the place below is in, even after Release

	recordAt int    // where in data the current record starts
	bodyAt   int    // where the size of message next is
	next     uint64 // a sequence of the current record, or its end
	stop     uint64 // from next to here, messages can be taken as they come
	whole    run    // the sequences of the entry of the current record, if it has tags
}

// NewReader returns a Reader, which costs nothing until it is used.
func (l *Log) NewReader() *Reader { return &Reader{log: l} }

// Get returns a message, or [ErrMissing] if the log does not hold it. After
// any other error the same call may succeed later.
func (r *Reader) Get(seq uint64) (*Message, error) {
	if seq != r.next || seq >= r.stop {
		if err := r.seek(seq); err != nil {
			return nil, err
		}
	}
	start := r.bodyAt + sizeLen
	end := start + int(be.Uint32(r.data[r.bodyAt:]))
	r.msg.Seq, r.msg.Body = seq, r.data[start:end:end]
	r.bodyAt, r.next = end, seq+1
	return &r.msg, nil
}

// Release unpins the Reader's memory. It keeps its place, and can be used again.
func (r *Reader) Release() {
	if r.block != nil {
		r.log.cache.unpin(r.block)
		r.view, r.msg, r.stop = view{}, Message{}, 0
	}
}

// seek makes seq the next message, and fills in what it shares with its record.
func (r *Reader) seek(seq uint64) error {
	if !r.has(seq) {
		r.Release()
		v, err := r.log.pin(seq)
		if err != nil {
			return err
		}
		r.view = v
	}
	// Go on from the current place if seq lies ahead of it.
	resume := r.serial == r.block.serial && r.next <= seq
	at := 0
	if resume || r.serial == r.block.serial && record(r.data[r.recordAt:]).first() <= seq {
		at = r.recordAt
	}
	for at < len(r.data) && record(r.data[at:]).end() <= seq {
		at, resume = at+int(record(r.data[at:]).len()), false
	}
	rec := record(r.data[at:])
	if len(rec) == 0 || rec.first() > seq {
		return ErrMissing
	}

	r.msg.Time = rec.time()
	r.msg.Tags, r.whole = rec.tags()
	if !resume {
		r.serial, r.recordAt, r.bodyAt, r.next = r.block.serial, at, at+recordHeaderLen+int(rec.tagsLen()), rec.first()
	}
	for r.stop = min(rec.end(), r.end); r.next < seq; {
		r.skip()
	}
	return nil
}

// skip passes over the next message.
func (r *Reader) skip() {
	r.bodyAt += sizeLen + int(be.Uint32(r.data[r.bodyAt:]))
	r.next++
}

// pin returns a view of verified records that covers seq.
func (l *Log) pin(seq uint64) (view, error) {
	for {
		s, held, err := l.locate(seq)
		if err != nil {
			return view{}, err
		}
		if !held.has(seq) {
			return view{}, ErrMissing
		}
		v, ahead := l.cache.pinRecords(&l.cachedBlocks, seq)
		if v.block == nil {
			v, err = l.load(s, seq, ahead)
		}
		if err == nil {
			v.run = run{max(v.first, held.first), min(v.end, held.end)}
			return v, nil
		}
		if !l.overtaken(s, err) {
			return view{}, fmt.Errorf("diskqueue: read message %d: %w", seq, err)
		}
	}
}

// overtaken reports whether reading s failed with err only because it has been
// removed or rewritten, in which case the log now has the answer.
func (l *Log) overtaken(s *segment, err error) bool {
	if !s.retired() {
		return l.checkVanished(s, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.syncing && l.findLocked(s.first) == s {
		l.progress.Wait() // Rewrite is between its two files
	}
	return true
}

// load reads the stretch of s that holds seq, and more up to ahead bytes in
// all. It verifies the records and caches them.
func (l *Log) load(s *segment, seq uint64, ahead int) (view, error) {
	var from, to point
	err := l.lookup(s, func(p point) bool { return p.seq <= seq }, func(r region, i int) {
		from = r.at(i)
		more := lastOf(r.len()-i, func(n int) bool { return r.at(i+1+n).offset-from.offset <= int64(ahead) })
		to = r.at(i + 1 + more)
	})
	if err != nil {
		return view{}, err
	}
	f, err := l.file(s)
	if err != nil {
		return view{}, err
	}
	// Sizes are rounded up to few classes, so that blocks are easy to reuse.
	size := int(to.offset - from.offset)
	b := l.cache.newBlock(max(size, ahead))
	raw, err := readAt(f, b.data[:size], from.offset)
	if err != nil {
		l.cache.unpin(b)
		return view{}, err
	}
	if b.data, err = l.verify(s, raw, from, to); err != nil {
		l.cache.unpin(b)
		return view{}, err
	}
	b.run = run{from.seq, to.seq}
	v := view{b, b.data, b.run}
	l.cache.addRecords(&l.cachedBlocks, b)
	return v, nil
}

// verify returns the valid records among the bytes of s between two points,
// moved together in place. It reports the rest as damage.
func (l *Log) verify(s *segment, raw []byte, from, to point) ([]byte, error) {
	sc := scanner{
		salt: l.salt, seq: from.seq, offset: from.offset, limit: from.offset + int64(len(raw)),
		window: raw, windowAt: from.offset,
	}
	for kept := 0; ; {
		r, g, _ := sc.next() // it reads no file, so it cannot fail
		if r == nil {
			if g.length = to.offset - g.offset; g.length > 0 {
				return raw[:kept], l.lose(s, g, to.seq)
			}
			return raw[:kept], nil
		}
		if g.length > 0 {
			if err := l.lose(s, g, r.first()); err != nil {
				return nil, err
			}
		}
		if &raw[kept] != &r[0] {
			copy(raw[kept:], r)
		}
		kept += len(r)
	}
}
