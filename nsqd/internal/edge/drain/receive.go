package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/fill"
	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxArrivals caps the volumes that a node is being sent.
	maxArrivals = 16
	// What a broken stream has brought is kept for resumeWithin.
	resumeWithin = time.Minute
)

// A receiver adopts the volumes of draining peers, each whole or not at all.
type receiver struct {
	node   *node.Node
	logger *slog.Logger

	mu       sync.Mutex
	arrivals map[string]*arrival // by volume
}

// An arrival is the last stream for a volume, which alone may touch its files.
type arrival struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// accept serves one stream.
func (r *receiver) accept(conn net.Conn, from cluster.MemberID) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	s := framing.NewStream(ctx, conn, streamTimeout)
	defer s.Close()
	o, err := framing.ReceiveJSON[offer](s, frameOffer)
	if err != nil {
		return
	}
	a := &arrival{cancel, make(chan struct{})}
	defer close(a.done)
	adopted := false
	if err = r.takeOver(o.Volume, a); err == nil {
		if o.Inquiry {
			adopted, err = r.node.Adopted().Has(o.Volume)
		} else if err = r.receive(s, o); err == nil {
			adopted = true
			r.logger.Info("adopted the volume of a draining node", "volume", o.Volume, "node", from)
		}
		r.release(o.Volume, a, adopted)
	}
	last := answer{Adopted: adopted}
	if err != nil {
		last = answer{Refusal: err.Error()}
	}
	_ = framing.SendJSON(s, frameAnswer, last) // the sender inquires if it must know
}

// takeOver ends the earlier stream for a volume, so that no commit is still to come.
func (r *receiver) takeOver(id string, a *arrival) error {
	r.mu.Lock()
	earlier := r.arrivals[id]
	if earlier == nil && len(r.arrivals) >= maxArrivals {
		r.mu.Unlock()
		return fmt.Errorf("it is being sent %d volumes already", maxArrivals)
	}
	r.arrivals[id] = a
	r.mu.Unlock()
	if earlier != nil {
		earlier.cancel()
		<-earlier.done
	}
	return nil
}

// release forgets an arrival: at once if it was adopted, and else with its files
// unless a stream resumes it in time.
func (r *receiver) release(id string, a *arrival, adopted bool) {
	if adopted {
		r.replace(id, a, nil)
		return
	}
	expiry := new(job.Job)
	expiry.InitDisk(r.node.Adopted().Jobs(), func() error {
		deletion := &arrival{func() {}, make(chan struct{})}
		if r.replace(id, a, deletion) {
			_ = r.node.Adopted().Unstage(id) // the next start tries again
			close(deletion.done)
			r.replace(id, deletion, nil)
		}
		return nil
	})
	expiry.Within(resumeWithin)
}

// replace puts next, which may be nil, in the place of an arrival that is still the last.
func (r *receiver) replace(id string, old, next *arrival) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.arrivals[id] != old {
		return false
	}
	if r.arrivals[id] = next; next == nil {
		delete(r.arrivals, id)
	}
	return true
}

// receive returns nil once the volume has been adopted.
func (r *receiver) receive(s *framing.Stream, o offer) error {
	adopted := r.node.Adopted()
	if err := r.checkWilling(); err != nil {
		return err
	}
	staged, err := adopted.Stage(o.Volume)
	if err != nil {
		return err
	}
	f := filling{store: staged, disk: adopted.Disk(), jobs: adopted.Jobs()}
	if f.failure = f.checkRoom(o.Bytes); f.failure == nil {
		err = f.receive(s)
	}
	if f.failure == nil {
		f.failure = staged.Close()
	} else {
		staged.Discard()
	}
	if f.failure != nil { // only a stream's failure leaves something to go on from
		return errors.Join(f.disk.Explain(f.failure), adopted.Unstage(o.Volume))
	} else if err != nil {
		return err
	}
	if err := framing.SendJSON(s, frameAnswer, answer{}); err != nil {
		return err
	}
	if _, err := framing.ReceiveJSON[struct{}](s, frameCommit); err != nil {
		return err
	}
	if err := r.checkWilling(); err != nil {
		return err
	}
	return adopted.Attach(o.Volume)
}

func (r *receiver) checkWilling() error {
	if err := r.node.Ready(); errors.Is(err, broker.ErrDraining) || errors.Is(err, broker.ErrDiskFull) {
		return err
	}
	return nil
}

// A filling is a staged store while a stream fills it.
type filling struct {
	store *store.Store
	disk  *disk.Disk
	jobs  *job.Scheduler
	// failure is the store's own, unlike an error of the stream.
	failure error
}

// checkRoom fails unless the store can grow to a size.
func (f *filling) checkRoom(bytes int64) error {
	for _, t := range f.store.Topics() {
		bytes -= t.Bytes()
	}
	spare, _, err := f.disk.Spare()
	if err == nil && bytes > spare {
		err = fmt.Errorf("%w: the volume needs %d bytes, and %d are free above --min-free-bytes", disk.ErrFull, bytes, max(spare, 0))
	}
	return err
}

// receive takes both fills, each after the answer to the step before it.
func (f *filling) receive(s *framing.Stream) error {
	note := func(err error) error {
		f.failure = err
		return err
	}
	target := fill.Target{
		Store: f.store,
		Apply: func(ops []byte) error { return note(f.apply(ops)) },
		Sync:  func() error { return note(f.store.Checkpoint()) },
	}
	for range 2 {
		err := framing.SendJSON(s, frameAnswer, answer{})
		if err == nil {
			_, err = fill.Receive[struct{}](s, target)
		}
		if err == nil {
			err = target.Sync()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// apply gives each topic its ops in order, and works on several topics at once.
func (f *filling) apply(encoded []byte) error {
	if err := f.disk.Take(int64(len(encoded)), f.jobs.Now()); err != nil {
		return err
	}
	ops := make(map[string][]op.Op)
	if err := op.Each(encoded, func(topic string, o op.Op) error {
		if !protocol.ValidName(topic) || protocol.IsEphemeral(topic) {
			return fmt.Errorf("%w: an op for topic %.80q", framing.ErrMalformed, topic)
		}
		ops[topic] = append(ops[topic], o)
		return nil
	}); err != nil {
		return err
	}
	return job.Each(f.jobs, slices.Collect(maps.Keys(ops)), func(topic string) error {
		for _, o := range ops[topic] {
			if err := f.store.Apply(topic, o); err != nil {
				return err
			}
		}
		return nil
	})
}
