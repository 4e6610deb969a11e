package diskqueue

import (
	"bytes"
	"errors"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func TestAppendRefusesBadEntries(t *testing.T) {
	two := frame([]byte("a"), []byte("b"))
	for name, e := range map[string]Entry{
		"no messages":     {},
		"too few bodies":  {Count: 3, Bodies: two},
		"too many bodies": {Count: 1, Bodies: two},
		"a short body":    {Count: 2, Bodies: two[:len(two)-1]},
		"both forms":      {Count: 2, Bodies: two, Body: two},
	} {
		r := newRig(t, 0)
		if _, err := r.Append([]Entry{{Count: 1, Body: two}, e}); err == nil || r.Next() != 1 {
			t.Errorf("%s: got %v, and Next is %d", name, err, r.Next())
		}
	}
}

func TestTimesNeverFall(t *testing.T) {
	r := newRig(t, 0)
	r.fill(5, 20)
	r.must(r.Roll())
	r.must(r.Remove(1))
	r.restart()
	seq, err := r.Append([]Entry{{Time: 2, Count: 1}})
	r.must(err)
	if m, err := r.NewReader().Get(seq); err != nil || m.Time != 5 {
		t.Errorf("Get = %+v, %v; want the time 5", m, err)
	}
}

func TestIdentityOutlivesMessages(t *testing.T) {
	r := newRig(t, 0)
	base := r.IDBase()
	r.must(r.Sync())
	r.crash(0)
	first := r.Next()
	r.fill(3, 20)
	r.must(r.Roll())
	r.must(r.Remove(first))
	r.crash(0)
	if r.IDBase() != base || r.Next() < first+3 || r.First() != r.Next() {
		t.Errorf("went on at %x+%d after %x+%d", r.IDBase(), r.Next(), base, first+2)
	}
}

func TestReservationIsExtended(t *testing.T) {
	for _, ahead := range []bool{true, false} {
		r := newRig(t, 0)
		r.next.Store(reserveBlock - 1)
		if ahead {
			r.must(r.Sync())
		}
		if c := r.cost(func() { r.fill(3, 20) }); (c.syncs == 0) != ahead {
			t.Errorf("reserved ahead: %v, yet Append cost %+v", ahead, c)
		}
		if r.crash(0); r.Next() < reserveBlock+2 {
			t.Errorf("reserved ahead: %v, and Next fell to %d", ahead, r.Next())
		}
	}
}

func TestFullDisk(t *testing.T) {
	r := newRig(t, 0)
	r.fill(10, 100)
	r.must(r.Sync())
	r.disk.SetCapacity(r.disk.Used() + 2*stride(100) + 60)
	e := Entry{Count: 1, Body: bytes.Repeat([]byte("x"), 100)}
	for range 2 { // in the old segment, then in a new one
		if _, err := r.Append([]Entry{e, e, e}); !vfs.Transient(err) || errors.Is(err, ErrFailed) {
			t.Fatalf("Append = %v", err)
		}
		r.must(r.Roll())
	}
	if got := r.files(segmentSuffix); len(got) != 1 {
		t.Errorf("left %v", got)
	}
	r.crash(3)
	r.expect(0, run{1, 11})
	r.disk.SetCapacity(r.disk.Used())
	r.must(r.Remove(1))
	r.fill(5, 100)
	r.expect(0, run{reserveBlock, reserveBlock + 5})
}

func TestFailureStopsTheLogUntilRecover(t *testing.T) {
	e := []Entry{{Count: 1, Body: []byte("refused")}, {Count: 1, Body: make([]byte, 500)}}
	for name, provoke := range map[string]func(*rig) error{
		"sync": func(r *rig) error { r.disk.Fail(syscall.EIO, faultfs.Sync); return r.Sync() },
		"undo": func(r *rig) error {
			r.disk.Fail(syscall.EIO, faultfs.Write, faultfs.Truncate)
			_, err := r.Append(e)
			return err
		},
	} {
		r := newRig(t, 0)
		r.fill(10, 300)
		errs := []error{provoke(r), r.Recover()}
		r.disk.SetFault(nil)
		_, err := r.Append(e)
		for i, err := range append(errs, err, r.Sync()) {
			if !errors.Is(err, ErrFailed) {
				t.Errorf("%s: call %d = %v", name, i, err)
			}
		}
		r.expect(0, run{1, 11})
		r.must(r.Recover())
		r.crash(0)
		r.expect(0, run{1, 11})
	}
}

func TestOutOfDescriptorsIsNotDamage(t *testing.T) {
	r := closedLog(t, indexed)
	r.open()
	r.disk.Fail(syscall.EMFILE, faultfs.Open)
	if _, err := r.NewReader().Get(12); !vfs.Transient(err) {
		t.Errorf("Get = %v", err)
	}
	r.disk.SetFault(nil)
	r.expect(0, run{1, 31})
}

func TestClosedLog(t *testing.T) {
	r := newRig(t, 0)
	r.fill(3, 20)
	if err := r.Remove(1); err == nil {
		t.Error("the active segment was removed")
	}
	r.must(r.Sync())
	writes := r.disk.Ops(faultfs.Write)
	r.Discard()
	_, appendErr := r.Append([]Entry{{Count: 1}})
	_, getErr := r.NewReader().Get(1)
	for i, err := range []error{appendErr, getErr, r.Sync(), r.Roll(), r.Remove(1), r.Recover(), r.Close()} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("call %d = %v", i, err)
		}
	}
	if r.disk.Handles() != 0 || r.cache.bytes != 0 || r.disk.Ops(faultfs.Write) != writes {
		t.Errorf("%d files are open and %d bytes cached, or it wrote", r.disk.Handles(), r.cache.bytes)
	}
}

func TestSyncIsSharedAndBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.fill(1, 20)
		r.must(r.Sync())
		before, gate := r.disk.Ops(faultfs.Sync), make(chan struct{})
		r.disk.SetFault(func(op faultfs.Op) error {
			if op.Kind == faultfs.Sync {
				<-gate
			}
			return nil
		})
		for range 10 {
			r.fill(1, 20)
			next := r.Next()
			go func() {
				if err := r.Sync(); err != nil || r.Durable() < next {
					t.Errorf("Sync = %v with Durable %d, want %d", err, r.Durable(), next)
				}
			}()
			synctest.Wait()
		}
		r.expect(0, run{1, 12})
		close(gate)
		synctest.Wait()
		if n := r.disk.Ops(faultfs.Sync) - before; n != 2 {
			t.Errorf("ten calls took %d syncs, want 2", n)
		}
	})
}

// Readers keep their footing while segments are sealed, indexed, rewritten and
// removed, with few descriptors and hardly any cache.
func TestConcurrentUse(t *testing.T) {
	t.Parallel()
	const total, size = 600, 1000
	r := &rig{t: t}
	fsys := vfs.Limit(vfs.Memory(), 2)
	r.must(fsys.Mkdir(testDir))
	var err error
	r.Log, err = NewCache(CacheOptions{Bytes: 16 << 10}).Open(fsys, testDir, Options{SegmentBytes: 100 << 10})
	r.must(err)

	var wg sync.WaitGroup
	spawn := func(work func(upTo uint64) error) chan<- uint64 {
		news := make(chan uint64, total)
		wg.Go(func() {
			for upTo := range news {
				if err := work(upTo); err != nil {
					t.Error(err)
				}
			}
		})
		return news
	}
	keep := func(seq uint64) bool { return seq%8 != 0 }
	read := func(upTo uint64) error {
		reader := r.NewReader()
		defer reader.Release()
		for seq := upTo%23 + 1; seq < upTo; seq += 23 {
			m, err := reader.Get(seq)
			if errors.Is(err, ErrMissing) && (!keep(seq) || seq < r.First()) {
				continue
			}
			if err != nil || !bytes.Equal(m.Body, body(seq, size)) {
				return errors.Join(errors.New("a message is missing or wrong"), err)
			}
		}
		return nil
	}
	workers := []chan<- uint64{spawn(read), spawn(read), spawn(func(uint64) error { return r.Sync() }), spawn(func(uint64) error {
		all := r.Segments()
		if len(all) > 4 {
			return r.Remove(all[0].First)
		}
		if len(all) > 1 {
			return r.Rewrite(all[len(all)-2].First, keep)
		}
		return nil
	})}
	for range total / 20 {
		r.fill(20, size)
		for _, w := range workers {
			w <- r.Next()
		}
	}
	for _, w := range workers {
		close(w)
	}
	wg.Wait()
	if r.must(r.Close()); r.Damaged() != 0 {
		t.Errorf("found %d damaged stretches", r.Damaged())
	}
}
