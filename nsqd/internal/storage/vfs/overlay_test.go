package vfs_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

func TestOverlayActsLikeACopyAndLeavesItsBase(t *testing.T) {
	names := []string{"d/a", "d/b", "d/c"}
	original := bytes.Repeat([]byte("base"), 20)
	filled := func() vfs.FS {
		fsys := vfs.Memory()
		if fsys.Mkdir("d") != nil || vfs.WriteFile(fsys, names[0], original) != nil {
			t.Fatal("cannot fill a file system in memory")
		}
		return fsys
	}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		base, model := filled(), filled()
		overlay := vfs.Overlay(base)
		for step := range 12 {
			name, other, kind, at := names[random.IntN(3)], names[random.IntN(3)], random.IntN(8), random.Int64N(100)
			apply := func(fsys vfs.FS) error {
				if kind == 0 {
					return fsys.Remove(name)
				} else if kind == 1 && name != other {
					return fsys.Rename(name, other)
				}
				f, err := fsys.Open(name, os.O_RDWR|os.O_CREATE)
				if err != nil {
					return err
				}
				defer f.Close()
				if kind < 4 {
					return f.Truncate(at)
				}
				_, err = f.WriteAt(bytes.Repeat([]byte{byte(step + 1)}, 15), at)
				return err
			}
			if got, want := apply(overlay), apply(model); (got == nil) != (want == nil) {
				t.Fatalf("seed %d, step %d: got %v, want %v", seed, step, got, want)
			}
			listed, _ := overlay.List("d")
			if want, _ := model.List("d"); !slices.Equal(listed, want) {
				t.Fatalf("seed %d, step %d: lists %q, want %q", seed, step, listed, want)
			}
			for _, name := range names {
				got, _ := vfs.ReadFile(overlay, name)
				if want, _ := vfs.ReadFile(model, name); !bytes.Equal(got, want) {
					t.Fatalf("seed %d, step %d: %s holds %q, want %q", seed, step, name, got, want)
				}
			}
		}
		listed, _ := base.List("d")
		if got, _ := vfs.ReadFile(base, names[0]); len(listed) != 1 || !bytes.Equal(got, original) {
			t.Fatalf("seed %d: the base has changed: %q, %q", seed, listed, got)
		}
	}
}
