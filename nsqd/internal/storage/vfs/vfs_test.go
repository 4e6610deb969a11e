package vfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, fsys vfs.FS, name, text string) vfs.File {
	t.Helper()
	f, err := fsys.Open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	must(t, err)
	_, err = f.WriteAt([]byte(text), 0)
	must(t, err)
	return f
}

func expect(t *testing.T, f vfs.File, want string) {
	t.Helper()
	b := make([]byte, len(want)+1)
	if n, err := f.ReadAt(b, 0); !errors.Is(err, io.EOF) || string(b[:n]) != want {
		t.Errorf("read %.20q (%d bytes), %v; want %.20q (%d)", b[:n], n, err, want, len(want))
	}
}

func TestFileSystemsAgree(t *testing.T) {
	for name, fsys := range map[string]vfs.FS{
		"os": vfs.OS(), "memory": vfs.Memory(), "faultfs": faultfs.New(), "limit": vfs.Limit(vfs.OS(), 1),
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "top")
			at := func(name string) string { return filepath.Join(dir, name) }
			must(t, fsys.Mkdir(at("sub/sub")))
			must(t, fsys.Mkdir(at("sub")))

			long := string(bytes.Repeat([]byte("0123456789"), 10000))
			f := create(t, fsys, at("b"), long)
			expect(t, f, long)
			must(t, f.Truncate(40000))
			_, err := f.WriteAt([]byte("end"), 70000)
			must(t, errors.Join(err, f.Sync()))
			expect(t, f, long[:40000]+string(make([]byte, 30000))+"end")
			must(t, f.Close())

			must(t, vfs.WriteFile(fsys, at("a"), []byte("new")))
			must(t, fsys.Rename(at("a"), at("b")))
			if b, err := vfs.ReadFile(fsys, at("b")); string(b) != "new" {
				t.Errorf("ReadFile = %q, %v", b, err)
			}
			if names, err := fsys.List(dir); !slices.Equal(names, []string{"b", "sub"}) {
				t.Errorf("List = %v, %v", names, err)
			}
			if free, err := fsys.Free(dir); free <= 0 {
				t.Errorf("Free = %d, %v", free, err)
			}
			if _, err := fsys.Open(at("b"), os.O_RDWR|os.O_CREATE|os.O_EXCL); !errors.Is(err, fs.ErrExist) {
				t.Errorf("an exclusive Open = %v", err)
			}
			if fsys.Remove(dir) == nil {
				t.Error("removed a directory that is not empty")
			}

			must(t, vfs.RemoveAll(fsys, dir))
			must(t, vfs.RemoveAll(fsys, dir))
			_, openErr := fsys.Open(at("b"), os.O_RDWR|os.O_CREATE)
			_, listErr := fsys.List(dir)
			for i, err := range []error{openErr, listErr, fsys.Remove(dir), fsys.Rename(dir, dir+"2")} {
				if !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("call %d = %v", i, err)
				}
			}
		})
	}
}

func TestWriteFileIsAtomicAndDurable(t *testing.T) {
	for cut := range 7 {
		disk := faultfs.New()
		must(t, vfs.WriteFile(disk, "f", []byte("old")))
		disk.CutAt(disk.Ops() + cut)
		err := vfs.WriteFile(disk, "f", []byte("new"))
		for seed := range uint64(20) {
			if b, _ := vfs.ReadFile(disk.Crash(seed), "f"); string(b) != "new" && (err == nil || string(b) != "old") {
				t.Fatalf("cut %d, seed %d: found %q after %v", cut, seed, b, err)
			}
		}
	}
}

func TestLock(t *testing.T) {
	dir := t.TempDir()
	lock, err := vfs.Lock(dir)
	must(t, err)
	if _, err := vfs.Lock(dir); !errors.Is(err, vfs.ErrLocked) {
		t.Errorf("a second Lock = %v", err)
	}
	must(t, lock.Close())
	lock, err = vfs.Lock(dir)
	must(t, err)
	must(t, lock.Close())
}

func TestLimitCapsDescriptors(t *testing.T) {
	disk := faultfs.New()
	disk.SetFault(func(faultfs.Op) error {
		if n := disk.Handles(); n > 3 {
			t.Errorf("%d files are open", n)
		}
		return nil
	})
	fsys := vfs.Limit(disk, 3)
	var wg sync.WaitGroup
	for i := range 10 {
		name := fmt.Sprint(i)
		f := create(t, fsys, name, name)
		wg.Go(func() {
			for range 20 {
				expect(t, f, name)
			}
		})
		wg.Go(func() {
			if err := fsys.Rename(name, name+".moved"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestLimitNeverReopensAnotherFile(t *testing.T) {
	disk := faultfs.New()
	fsys := vfs.Limit(disk, 1)
	must(t, fsys.Mkdir("dir"))
	replaced, moved := create(t, fsys, "dir/a", "old"), create(t, fsys, "dir/b", "new")
	bystander := create(t, fsys, "dirty", "same")
	must(t, fsys.Rename("dir/b", "dir/a"))
	must(t, fsys.Rename("dir", "elsewhere"))
	expect(t, moved, "new")
	expect(t, bystander, "same")
	if _, err := replaced.Size(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Size of a replaced file = %v", err)
	}
	must(t, errors.Join(replaced.Sync(), replaced.Close(), moved.Close(), bystander.Close()))
	if _, err := moved.Size(); !errors.Is(err, fs.ErrClosed) || disk.Handles() != 0 {
		t.Errorf("after Close, Size = %v with %d files open", err, disk.Handles())
	}
}

func TestLimitGivesUpIdleDescriptors(t *testing.T) {
	disk := faultfs.New()
	fsys := vfs.Limit(disk, 100)
	a, b := create(t, fsys, "a", "a"), create(t, fsys, "b", "b")
	disk.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Open && disk.Handles() > 0 {
			return syscall.EMFILE
		}
		return nil
	})
	create(t, fsys, "c", "c")
	expect(t, a, "a")
	disk.Fail(syscall.EMFILE, faultfs.Open)
	if err := b.Sync(); !vfs.OutOfDescriptors(err) || !vfs.Transient(err) {
		t.Errorf("with no descriptor left, Sync = %v", err)
	}
}
