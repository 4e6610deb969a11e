package diskqueue

import (
	"errors"
	"fmt"
)

// A Span is consecutive messages with the same tags.
type Span struct {
	First, End uint64
	Tags       []byte // nil if there are none; valid only during the visit

	// With tags, the sequences of the whole [Entry] as it was appended. A large
	// one comes as several spans, and damage may have taken any of them.
	EntryFirst, EntryEnd uint64
}

// Walk visits, in order, what the log holds of [from, to): each record that has
// tags on its own, and the others merged into long spans. It reads only the
// stretches that have tags, and holds no lock during a visit. It stops at the
// first error, which may be visit's.
func (l *Log) Walk(from, to uint64, visit func(Span) error) error {
	w := walker{reader: Reader{log: l}}
	defer w.reader.Release()
	for seq := from; seq < to; {
		s, held, err := l.locate(seq)
		if err != nil {
			return err
		}
		if seq = max(seq, held.first); s == nil || seq >= to {
			break
		}
		end, tagged, err := l.stretchAt(s, seq)
		if err != nil {
			if l.overtaken(s, err) {
				continue
			}
			return fmt.Errorf("diskqueue: walk from message %d: %w", seq, err)
		}
		r := run{seq, min(end, held.end, to)}
		if tagged {
			seq, err = w.records(r, visit)
		} else {
			seq, err = r.end, w.plain(r, visit)
		}
		if err != nil {
			return err
		}
	}
	return w.flush(visit)
}

// stretchAt reports whether the records from seq up to end may have tags.
func (l *Log) stretchAt(s *segment, seq uint64) (end uint64, tagged bool, err error) {
	reached := func(p point) bool { return p.seq <= seq }
	l.mu.Lock()
	if n, paged := s.findPage(reached); paged && !s.pages[n].head.tagged {
		defer l.mu.Unlock()
		return s.pageBound(n).seq, false, nil
	}
	l.mu.Unlock()
	err = l.lookup(s, reached, func(r region, i int) {
		tagged = r.at(i).tagged
		for i < r.len() && r.at(i).tagged == tagged {
			i++
		}
		end = r.at(i).seq
	})
	return end, tagged, err
}

// A walker merges untagged runs on their way to a visit.
type walker struct {
	reader  Reader
	pending run
}

func (w *walker) plain(r run, visit func(Span) error) error {
	if r.first != w.pending.end {
		if err := w.flush(visit); err != nil {
			return err
		}
		w.pending.first = r.first
	}
	w.pending.end = r.end
	return nil
}

func (w *walker) flush(visit func(Span) error) error {
	r := w.pending
	if w.pending = (run{}); r.first == r.end {
		return nil
	}
	return visit(Span{First: r.first, End: r.end})
}

// records walks r by reading it, and returns how far it came.
func (w *walker) records(r run, visit func(Span) error) (uint64, error) {
	for r.first < r.end {
		err := w.reader.seek(r.first)
		if errors.Is(err, ErrMissing) {
			return r.first + 1, nil
		}
		if err != nil {
			return 0, err
		}
		span := Span{r.first, min(w.reader.stop, r.end), w.reader.msg.Tags, w.reader.whole.first, w.reader.whole.end}
		if span.Tags == nil {
			err = w.plain(run{span.First, span.End}, visit)
		} else if err = w.flush(visit); err == nil {
			err = visit(span)
		}
		if err != nil {
			return 0, err
		}
		r.first = span.End
	}
	return r.end, nil
}

// SeqAt returns the first message whose time is t or later, or else Next.
func (l *Log) SeqAt(t int64) (uint64, error) {
	next := l.Next()
	seq, err := l.seqBefore(t)
	if err != nil {
		return 0, err
	}
	r := Reader{log: l}
	defer r.Release()
	for {
		held := l.longestRun(run{seq, next})
		if held.first >= held.end {
			return next, nil
		}
		for seq = held.first; seq < held.end; seq = r.stop {
			err := r.seek(seq)
			if errors.Is(err, ErrMissing) {
				seq++
				break
			}
			if err != nil || r.msg.Time >= t {
				return seq, err
			}
		}
	}
}

// seqBefore uses the index to find a sequence shortly before time t.
func (l *Log) seqBefore(t int64) (seq uint64, err error) {
	for {
		var s *segment
		l.mu.Lock()
		for _, candidate := range l.segments {
			if len(candidate.runs) > 0 && candidate.newest >= t {
				s = candidate
				break
			}
		}
		seq = l.Next()
		l.mu.Unlock()
		if s == nil {
			return seq, nil
		}
		err = l.lookup(s, func(p point) bool { return p.time < t }, func(r region, i int) { seq = r.at(i).seq })
		if err == nil {
			return seq, nil
		}
		if !l.overtaken(s, err) {
			return 0, fmt.Errorf("diskqueue: find a time: %w", err)
		}
	}
}
