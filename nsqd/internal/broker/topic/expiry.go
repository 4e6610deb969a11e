package topic

import (
	"errors"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// This file has the sweeper's work for max_age.

// expireMessages drops those that have outlived max_age, or while the node is
// waiting holds back the channels that have any.
func (s *sweeper) expireMessages() error {
	t, p := s.topic, s.topic.policies.current()
	e, err := t.log.Expiry(p.statedMaxAge)
	if err != nil || e.Age == 0 && s.expiry.Age == 0 {
		return err
	}
	s.expiry = e
	s.awaitAge(e)
	if !p.waiting {
		err = s.expireBacklog(e)
	}
	for _, c := range t.channels.all() {
		next, reviewErr := c.Aging.Review(e, !p.waiting)
		s.awaitReprieve(next)
		err = errors.Join(err, reviewErr)
	}
	if p.waiting {
		err = errors.Join(err, t.policies.applyToChannels())
	}
	return err
}

// awaitAge asks for a sweep when the first young message no longer is.
func (s *sweeper) awaitAge(e read.Expiry) {
	if t := s.topic; e.Age > 0 && e.Young < t.store.End() {
		_, stored, _ := t.log.Meta(e.Young) // if it can't be read, look again soon
		s.job.Within(max(time.Duration(job.Later(stored, e.Age)-t.jobs.Wall()), sweepDelay))
	}
}

// awaitReprieve asks for a sweep at a time, unless that is 0.
func (s *sweeper) awaitReprieve(until int64) {
	if until != 0 {
		s.job.By(max(until, job.Later(s.topic.jobs.Now(), sweepDelay)))
	}
}

// expireBacklog drops what no channel has been given yet, up to the first message
// that has not expired. The release mark can't pass a delayed one, so what has
// expired behind that is left to thinBacklog, or to the channels' intake.
func (s *sweeper) expireBacklog(e read.Expiry) error {
	t := s.topic
	first, reprieve, err := t.log.FirstUnexpired(e, t.store.Mark())
	if err != nil {
		return err
	}
	s.awaitReprieve(reprieve)
	voided, err := t.voidBefore(first)
	s.countDrops(voided, "max_age")
	return err
}

// thinBacklog frees the expired messages that expireBacklog has had to leave, in
// one segment. It comes to each once, when retention no longer keeps any of it.
func (s *sweeper) thinBacklog() error {
	t, p, mark := s.topic, s.topic.policies.current(), s.topic.store.Mark()
	if p.MaxAge == 0 || s.expiry.Young <= mark {
		return nil
	}
	retained, err := t.log.Expiry(max(p.MaxAge, p.Retention))
	if err != nil {
		return err
	}
	s.awaitAge(retained)
	for _, segment := range t.store.Log().Segments() {
		if segment.End <= max(mark, s.thinnedBelow) {
			continue
		} else if !segment.Sealed || segment.End > retained.Young {
			break
		}
		var gone seqset.Set // with the cancelled ones, which Walk passes over
		gone.Add(max(segment.First, mark), segment.End)
		var expired uint64
		if err := t.log.Walk(max(segment.First, mark), segment.End, func(first, end uint64, m *meta.Meta) {
			if s.expiry.Reprieve(m) == 0 {
				expired += end - first
			} else {
				gone.Remove(first, end)
			}
		}); err != nil {
			return err
		}
		if err := s.free(&gone); err != nil {
			return err
		}
		s.countDrops(expired, "max_age")
		s.thinnedBelow = segment.End
		s.job.Within(0)
		break
	}
	return nil
}

// expired says which messages may no longer be taken in. It needs no lock.
func (s *sweeper) expired() (read.Expiry, error) {
	return s.topic.log.Expiry(s.topic.policies.current().MaxAge)
}

// firstUnexpired returns the first sequence from seq on that has not outlived
// max_age. Retention may keep older ones, for reading only.
func (s *sweeper) firstUnexpired(seq uint64) (uint64, error) {
	e, err := s.expired()
	if err == nil {
		seq, _, err = s.topic.log.FirstUnexpired(e, seq)
	}
	return seq, err
}
