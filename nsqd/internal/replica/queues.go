package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
)

const (
	// maxTopicWorkers caps the topics of a copy whose queues run at once. A
	// checkpoint leaves half of them to other work.
	maxTopicWorkers = 8
	// Ops wait in the queues up to maxQueuedBytes, each counted as queuedOverhead
	// more than its messages.
	maxQueuedBytes = 16 << 20
	queuedOverhead = 4 << 10
)

// topicQueues applies ops to a store. One that may wait for the disk goes into a
// queue of its topic's, so that it holds up no publish and no other topic. That
// is sound because such ops commute with the publishes behind them.
type topicQueues struct {
	store   *store.Store
	workers chan struct{}
	room    *semaphore.Weighted
	running sync.WaitGroup
	// checkpointing holds a token during a checkpoint.
	checkpointing chan struct{}

	mu      sync.Mutex
	waiting map[string][]func() // for each topic that has a worker
	touched map[string]bool     // since its last checkpoint
	failure error               // the first; no checkpoint may pass it
}

func (q *topicQueues) init(s *store.Store) {
	q.store, q.workers, q.room = s, make(chan struct{}, maxTopicWorkers), semaphore.NewWeighted(maxQueuedBytes)
	q.checkpointing = make(chan struct{}, 1)
	q.waiting, q.touched = make(map[string][]func()), make(map[string]bool)
	for _, t := range s.Topics() {
		q.touched[t.Name()] = true
	}
}

// apply has an op applied, now or later, and its result given to judge. What that
// returns is a failure of the store. Only one goroutine at a time may call it.
func (q *topicQueues) apply(ctx context.Context, topic string, o op.Op, judge func(error) error) error {
	switch o.(type) {
	case op.Publish, op.Release, op.Seal:
		return q.run(topic, o, judge)
	case op.CreateTopic, op.DeleteTopic:
		return q.inOrder(topic, func() error { return q.run(topic, o, judge) })
	}
	return q.enqueue(ctx, topic, o, judge)
}

// enqueue is apply, but queues any op.
func (q *topicQueues) enqueue(ctx context.Context, topic string, o op.Op, judge func(error) error) error {
	size := int64(queuedOverhead)
	if o, ok := o.(op.Restore); ok {
		size = min(size+(&op.Append{Batch: o.Batch}).Size(), maxQueuedBytes)
	}
	if err := q.room.Acquire(ctx, size); err != nil {
		return context.Cause(ctx)
	}
	q.touch(topic) // now, so that the next checkpoint waits for it
	q.push(topic, func() {
		defer q.room.Release(size)
		_ = q.run(topic, o, judge) // the next checkpoint returns it
	})
	return nil
}

func (q *topicQueues) run(topic string, o op.Op, judge func(error) error) error {
	err := judge(q.store.Apply(topic, o))
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.touched[topic] = true; q.failure == nil {
		q.failure = err
	}
	return err
}

func (q *topicQueues) touch(topic string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.touched[topic] = true
}

func (q *topicQueues) push(topic string, task func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	tasks, working := q.waiting[topic]
	if q.waiting[topic] = append(tasks, task); !working {
		q.running.Go(func() { q.work(topic) })
	}
}

func (q *topicQueues) work(topic string) {
	for {
		q.mu.Lock()
		tasks := q.waiting[topic]
		if q.waiting[topic] = nil; len(tasks) == 0 {
			delete(q.waiting, topic)
		}
		q.mu.Unlock()
		if len(tasks) == 0 {
			return
		}
		for _, task := range tasks {
			q.workers <- struct{}{}
			task()
			<-q.workers
		}
	}
}

// inOrder runs f behind all that a topic's queue has, and waits for it.
func (q *topicQueues) inOrder(topic string, f func() error) error {
	done := make(chan error)
	q.push(topic, func() { done <- f() })
	return <-done
}

// flush waits for all that is queued now.
func (q *topicQueues) flush() {
	q.mu.Lock()
	topics := slices.Collect(maps.Keys(q.waiting))
	q.mu.Unlock()
	for _, topic := range topics {
		_ = q.inOrder(topic, func() error { return nil })
	}
}

// checkpoint makes every op so far durable.
func (q *topicQueues) checkpoint() error {
	q.checkpointing <- struct{}{}
	defer func() { <-q.checkpointing }()
	q.mu.Lock()
	topics := q.touched
	q.touched = make(map[string]bool)
	q.mu.Unlock()
	var g errgroup.Group
	g.SetLimit(maxTopicWorkers / 2)
	for topic := range topics {
		g.Go(func() error {
			return q.inOrder(topic, func() error {
				t := q.store.Topic(topic)
				if t == nil {
					return nil
				}
				if err := t.CheckpointWhole(); err != nil {
					return err
				}
				return t.Vouch() // no entry will bring back what a start cuts off
			})
		})
	}
	err := g.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failure = errors.Join(q.failure, err)
	return q.failure
}

// wait returns once no worker is left. Nothing may be added meanwhile.
func (q *topicQueues) wait() { q.running.Wait() }
