package topic

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/pkg/protocol"
)

// cancelRuns caps the runs of sequences in one op, which must fit in a Raft entry.
const cancelRuns = 1 << 20

// Cancel takes messages, and their dead letters, from every channel of every part
// of a topic. It returns once that is durable. After an error some may have been
// taken, and it can be repeated.
func (x *Index) Cancel(topic string, o broker.Cancellation) (broker.Cancelled, error) {
	c := cancellation{Cancellation: o, index: x, topic: topic}
	err := broker.ErrClosed
	for range deletionRaces {
		if err = c.run(); !errors.Is(err, broker.ErrClosed) || errors.Is(err, broker.ErrNoLeader) {
			break
		}
		x.names.lock(topic)() // wait for the part to leave
	}
	return c.count, err
}

// A cancellation is one call of [Index.Cancel].
type cancellation struct {
	broker.Cancellation
	index *Index
	topic string
	count broker.Cancelled
}

// A share is what a cancellation finds in one part, and what it takes of that.
type share struct {
	part           *Topic
	matches, taken *seqset.Set
	// count leaves out the originals that are taken only along with their dead letters.
	count int
}

func (c *cancellation) run() error {
	if c.count.Bound = nil; c.Preview {
		c.count = broker.Cancelled{} // an earlier try has taken nothing
	}
	taken, err := c.take()
	if !c.Erase || c.Preview {
		return err
	}
	for _, s := range taken {
		if eraseErr := s.part.erase(); eraseErr != nil {
			s.part.sweeper.eraseJob.Within(job.RetryDelay)
			err = errors.Join(err, eraseErr)
		}
	}
	for i := 0; i < len(taken) && err == nil; i++ {
		err = taken[i].part.set.cfg.Volume.AwaitPurge() // with no lock, as it can take many seconds
	}
	return err
}

// take cancels, and returns the shares that it has begun on, even with an error.
func (c *cancellation) take() ([]share, error) {
	parts, open := c.holdMoves()
	defer open()
	for _, id := range c.Within {
		if !slices.ContainsFunc(parts, func(t *Topic) bool { return t.name == c.topic && t.log.Has(id) }) {
			return nil, broker.ErrPartGone
		}
	}
	var originals, letters []share
	for _, t := range parts {
		if t.name == c.topic {
			original, err := c.pickOriginals(t)
			if err != nil {
				return nil, err
			}
			originals = append(originals, original)
		}
	}
	for _, t := range parts {
		if t.name != c.topic {
			if letter, err := c.pickLetters(t, originals); err != nil {
				return nil, err
			} else if letter.count > 0 {
				letters = append(letters, letter)
			}
		}
	}
	for _, t := range parts {
		if err := t.lane.Ended(); err != nil { // it may lack what another copy has
			return nil, err
		}
	}
	all := slices.Concat(originals, letters) // so that a repeat after a crash finds whatever is left
	if len(all) == 0 {
		return nil, broker.ErrTopicNotFound
	}
	for i, s := range all {
		if !c.Preview {
			if err := s.part.cancel(s.taken, c.Erase); err != nil {
				return all[:i+1], err
			}
		}
		if i < len(originals) {
			c.count.Messages += s.count
		} else {
			c.count.DeadLetters += s.count
		}
	}
	return all, nil
}

// holdMoves returns the parts that are involved, while none of them dead-letters,
// redrives or forwards. So no message is on its way from one to another.
func (c *cancellation) holdMoves() (parts []*Topic, open func()) {
	for parts = c.involved(); ; {
		var opens []func()
		for _, t := range parts {
			opens = append(opens, t.channels.moveSource.Gate.Shut())
		}
		open = func() {
			for _, open := range opens {
				open()
			}
		}
		held := parts
		if parts = c.involved(); slices.Equal(held, parts) { // a move may have made a dead topic
			return parts, open
		}
		open()
	}
}

// involved returns the parts of the topic, and of the dead topics from which its
// channels redrive, or theirs in turn. An erase looks in all dead topics. They are in
// the order in which their gates are shut.
func (c *cancellation) involved() (parts []*Topic) {
	added := make(map[string]bool)
	add := func(name string) {
		if w := c.index.get(name); w != nil && !added[name] {
			parts, added[name] = append(parts, w.list()...), true
		}
	}
	add(c.topic)
	for i := 0; i < len(parts); i++ {
		for _, channel := range parts[i].channels.all() {
			add(channel.Mover.DeadTopic())
		}
	}
	if c.Erase {
		parts = append(parts, slices.DeleteFunc(c.index.Parts(), func(t *Topic) bool { return !t.flags().Dead })...)
	}
	slices.SortFunc(parts, func(a, b *Topic) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.Volume(), b.Volume()))
	})
	// Two of one volume and name are a part that has just left, and its successor.
	return slices.CompactFunc(parts, func(a, b *Topic) bool { return a.name == b.name && a.set.cfg.ID == b.set.cfg.ID })
}

func (c *cancellation) pickOriginals(t *Topic) (_ share, err error) {
	if c.Key != "" {
		if err := c.abortPrepared(t); err != nil {
			return share{}, err
		}
	}
	seqs := new(seqset.Set)
	end := min(t.publisher.flush(), t.log.EndOf(c.Within))
	c.count.Bound = t.log.Extend(c.count.Bound, end)
	if c.Key != "" {
		if seqs, err = t.log.Keyed(c.Key); err != nil {
			return share{}, err
		}
	} else if t.log.Has(c.ID) {
		seq := t.log.Seq(c.ID)
		for first, end := range t.store.Log().Ranges(seq, min(seq+1, t.store.End())) {
			seqs.Add(first, end)
		}
	}
	seqs.Remove(end, seqset.Limit) // they are later than this call, or than its preview
	return c.shareOf(t, seqs)
}

// abortPrepared aborts the transactions that have the key. One that is committed
// first is in the log by then.
func (c *cancellation) abortPrepared(t *Topic) error {
	ledger := t.store.Ledger()
	tokens, err := ledger.TokensWithKey(c.Key)
	if err != nil {
		return err
	}
	var aborts []*Pending
	for _, token := range tokens {
		staged := ledger.StagedUnder(token, t.jobs.Wall())
		if c.Preview {
			c.count.Messages += staged
			continue
		}
		pending, abortErr := t.Transact(&broker.Publish{Options: &broker.PublishOptions{Abort: token}})
		if abortErr == nil {
			aborts, c.count.Messages = append(aborts, pending), c.count.Messages+staged
		} else if !errors.Is(abortErr, broker.ErrNoTransaction) {
			err = abortErr
			break
		}
	}
	for _, pending := range aborts {
		err = cmp.Or(err, pending.Wait())
	}
	if err != nil || len(aborts) == 0 {
		return err
	}
	return t.Sync() // a relaxed topic's aborts have not waited for the disk
}

// pickLetters returns the dead letters in t that came from a match, whether or not
// that is still in its log. One that is, it adds to what is taken of the originals:
// its channel has finished it, but a seek would bring it back.
func (c *cancellation) pickLetters(t *Topic, originals []share) (share, error) {
	matches, origins := new(seqset.Set), make(map[uint64]protocol.ID)
	t.publisher.flush()
	if err := t.log.Tagged(c.keyOfLetters(originals), func(first, end uint64, m *meta.Meta) {
		id, ok := move.OriginIn(c.topic, m.Headers)
		later := func(s share) bool { return s.part.log.Has(id) && s.part.log.Seq(id) >= s.part.log.EndOf(c.Within) }
		if ok && (c.Key != "" || id == c.ID) && !slices.ContainsFunc(originals, later) {
			matches.Add(first, end)
			origins[first] = id
		}
	}); err != nil {
		return share{}, err
	}
	letters, err := c.shareOf(t, matches)
	for letter, id := range origins {
		for _, s := range originals {
			if seq := s.part.log.Seq(id); letters.taken.Has(letter) && s.part.log.Has(id) && s.matches.Has(seq) {
				s.taken.Add(seq, seq+1)
			}
		}
	}
	return letters, err
}

// keyOfLetters returns a key that all the dead letters have, if one is known.
func (c *cancellation) keyOfLetters(originals []share) string {
	for _, s := range originals {
		if seq, ok := s.matches.Min(); ok && c.Key == "" {
			if tags, _, err := s.part.log.Meta(seq); err == nil && len(tags.Keys) > 0 {
				return tags.Keys[0]
			}
		}
	}
	return c.Key
}

// shareOf takes all of a part's matches for an erase, and else the unfinished ones.
func (c *cancellation) shareOf(t *Topic, matches *seqset.Set) (s share, err error) {
	s = share{part: t, matches: matches, taken: matches}
	if !c.Erase {
		s.taken, err = t.unfinishedOf(matches)
	}
	s.count = s.taken.Len()
	return s, err
}

// unfinishedOf returns those of seqs that some channel, present or to come, has yet
// to finish. That the others are finished is durable.
func (t *Topic) unfinishedOf(seqs *seqset.Set) (*seqset.Set, error) {
	waiting, mark := new(seqset.Set), t.store.Mark()
	if t.flags().ProvisionalUntil != 0 {
		mark = 0 // channels to come will start at the oldest
	}
	for first, end := range seqs.Ranges(mark, seqset.Limit) {
		waiting.Add(first, end)
	}
	channels := t.channels.all()
	for _, channel := range channels {
		channel.AddUnfinished(waiting, seqs)
	}
	unfinished := new(seqset.Set)
	for first, end := range t.store.NotVoid(0, t.store.End()) {
		for first, end := range waiting.Ranges(first, end) {
			for first, end := range t.store.NotCancelled(first, end) {
				unfinished.Add(first, end)
			}
		}
	}
	var err error
	if waiting.Len() < seqs.Len() { // a crash must not bring back what was passed over as finished
		for _, channel := range channels {
			if syncErr := channel.Journal.Sync(); !errors.Is(syncErr, broker.ErrClosed) { // it has been deleted
				err = errors.Join(err, syncErr)
			}
		}
	}
	return unfinished, err
}

// cancel durably cancels messages that have been offered. With none it still makes
// an op, which only a volume's true leader can commit.
func (t *Topic) cancel(seqs *seqset.Set, erase bool) error {
	return t.administer(func() error {
		for some := range seqs.Pieces(cancelRuns) {
			fresh := some.Len()
			for first, end := range some.All() {
				fresh -= t.store.CountCancelled(first, end)
			}
			o := op.Cancel{Log: t.store.Log().IDBase(), Seqs: some, Erase: erase}
			if err := t.withRoom(func() error { return t.lane.Apply(o) }); err != nil {
				return err
			}
			t.cancelled.Add(uint64(fresh))
			for _, c := range t.channels.all() {
				c.DropCancelled(some)
			}
		}
		return nil
	})
}

// erase frees the messages that are being erased, and then purges. It lets go of
// admin after each segment.
func (t *Topic) erase() error {
	if erasing := t.store.Erasing(); erasing != nil {
		for _, segment := range t.store.Log().Segments() {
			seqs := new(seqset.Set)
			for first, end := range erasing.Ranges(segment.First, segment.End) {
				seqs.Add(first, end)
			}
			if seqs.Len() == 0 {
				continue
			}
			if err := t.exclusively(func() error { return t.eraseFromLocked(segment, seqs) }); err != nil {
				return err
			}
		}
	}
	return t.exclusively(func() error { return t.withRoom(func() error { return t.lane.Apply(op.Purge{}) }) })
}

func (t *Topic) eraseFromLocked(segment diskqueue.Segment, seqs *seqset.Set) error {
	if err := t.withRoom(func() error { return t.sweeper.freeFrom(segment, seqs) }); err != nil {
		return err
	}
	for first, end := range t.store.Log().Ranges(segment.First, segment.End) {
		if seqs.Count(first, end) > 0 { // the store keeps a record until its dedup id is saved
			return fmt.Errorf("topic %s: %w, so some messages could not be erased yet", t.name, broker.ErrDiskFull)
		}
	}
	return nil
}
