package node_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// TestModelOfSpace plays delayed and plain messages of many sizes under a cap
// or on a small disk, with and without retention. A publish may be refused, or
// drop others, only if what is unfinished leaves it no room.
func TestModelOfSpace(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		m := newSpaceModel(t, seed)
		menu := slices.Concat(
			slices.Repeat([]func(){m.publishOne}, 16),
			slices.Repeat([]func(){m.finishSome}, 3+int(seed/3%3)*4),
			[]func(){m.wait, m.restart},
		)
		for range 300 {
			menu[m.rand.IntN(len(menu))]()
			synctest.Wait()
		}
		m.drain()
	})
}

const (
	spaceLimit = 100_000
	// perMessage is more than a message takes beside its body, even alone in a
	// segment, and perTopic more than the journals take on a small disk.
	perMessage = 128
	perTopic   = 10_000
)

type spaceModel struct {
	*machine
	rand *rand.Rand
	mode string // an on_full, or "disk"
	// owed has, for each channel, the sizes of its unfinished messages.
	owed map[string]map[protocol.ID]int
	ids  []protocol.ID // in the order of publishing
}

// oldestFirst returns the ids of a channel's unfinished messages.
func (m *spaceModel) oldestFirst(channel string) []protocol.ID {
	return slices.DeleteFunc(slices.Clone(m.ids), func(id protocol.ID) bool { return m.owed[channel][id] == 0 })
}

func newSpaceModel(t *testing.T, seed uint64) *spaceModel {
	m := &spaceModel{
		machine: newMachine(t), rand: rand.New(rand.NewPCG(seed, 1)), mode: []string{"reject", "drop_oldest", "disk"}[seed%3],
		owed: map[string]map[protocol.ID]int{"x": {}, "y": {}},
	}
	retention := []string{"0s", "72h"}[m.rand.IntN(2)]
	if m.mode == "disk" {
		m.opts.SegmentBytes, m.opts.MinFreeBytes = 20_000, 30_000
		m.fs.SetCapacity(spaceLimit + m.opts.MinFreeBytes)
		m.setPolicy("t", "", fmt.Sprintf(`{"retention":%q}`, retention))
	} else {
		m.setPolicy("t", "", fmt.Sprintf(`{"retention":%q,"max_bytes":%d,"on_full":%q}`, retention, spaceLimit, m.mode))
	}
	for name := range m.owed {
		m.setPolicy("t", name, "{}")
	}
	must(t, m.start())
	_, err := m.CreateTopic("t")
	must(t, err)
	return m
}

func (m *spaceModel) wait() { sleep(time.Duration(m.rand.IntN(8000)) * time.Millisecond) }

func (m *spaceModel) restart() {
	must(m.t, m.Close())
	must(m.t, m.start())
}

// unfinishedBytes is at least the space that the unfinished messages take.
func (m *spaceModel) unfinishedBytes() (n int) {
	all := maps.Clone(m.owed["x"])
	maps.Copy(all, m.owed["y"])
	for _, size := range all {
		n += size + perMessage
	}
	return n
}

func (m *spaceModel) publishOne() {
	size, o := []int{5, 300, 4000, 9000}[m.rand.IntN(4)], new(broker.PublishOptions)
	if m.rand.IntN(3) == 0 {
		size, o.Defer = 5, time.Hour
	}
	// Up to an eighth of a segment is not worth copying the rest for.
	room := spaceLimit*7/8 - m.unfinishedBytes()
	if m.mode == "disk" {
		room -= perTopic
		sleep(100 * time.Millisecond) // so long, a full disk is not searched again
	}
	p := m.publish("t", o, strings.Repeat(".", size))
	if p.Err == nil {
		m.ids = append(m.ids, p.ID)
		for _, owed := range m.owed {
			owed[p.ID] = size
		}
	} else if !errors.Is(p.Err, broker.ErrTopicFull) && !errors.Is(p.Err, broker.ErrDiskFull) {
		m.t.Fatal(p.Err)
	}
	dropped := m.forgetDropped()
	if (p.Err != nil || dropped > 0) && size+perMessage <= room {
		m.t.Fatalf("%d bytes had room for %d, but dropped %d messages and got %v", size, room, dropped, p.Err)
	}
	if dropped > 0 && m.mode != "drop_oldest" {
		m.t.Fatalf("%d messages are lost", dropped)
	}
}

// forgetDropped takes out of the model as many of each channel's oldest
// messages as the broker lacks, and returns how many that was.
func (m *spaceModel) forgetDropped() (dropped int) {
	for _, c := range m.Stats(broker.StatsFilter{Topic: "t"})[0].Channels {
		owed := m.owed[c.Name]
		for _, id := range m.oldestFirst(c.Name)[:len(owed)-int(c.Depth+c.Deferred)] {
			delete(owed, id)
			dropped++
		}
	}
	return dropped
}

// finishSome finishes, in any order, most of a channel's larger messages.
func (m *spaceModel) finishSome() {
	name := []string{"x", "y"}[m.rand.IntN(2)]
	var ids []protocol.ID
	for _, id := range m.oldestFirst(name) {
		if m.owed[name][id] > 5 && m.rand.IntN(3) == 0 || m.rand.IntN(50) == 0 {
			ids = append(ids, id)
			delete(m.owed[name], id)
		}
	}
	if len(ids) > 0 {
		c, err := m.channel("t", name)
		must(m.t, err)
		_, err = c.Finish(broker.FinishOptions{IDs: ids, Undelivered: true})
		must(m.t, err)
	}
}

// drain checks that just what is owed can be read, and is whole.
func (m *spaceModel) drain() {
	sleep(2 * time.Hour)
	for name, owed := range m.owed {
		c, err := m.channel("t", name)
		must(m.t, err)
		left, err := c.Peek(broker.Ready, 1000, nil)
		must(m.t, err)
		sizes := map[protocol.ID]int{}
		for _, message := range left {
			sizes[message.ID] = len(message.Body)
		}
		if !maps.Equal(sizes, owed) {
			m.t.Errorf("channel %s has %v, and is owed %v", name, sizes, owed)
		}
	}
}
