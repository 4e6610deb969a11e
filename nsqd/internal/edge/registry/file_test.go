package registry

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

const statePath = "/" + fileName

// pause sets a policy on a topic, and reports whether that was acknowledged.
func pause(r *Registry, topic string) bool {
	guard, _ := httpapi.NewGuard(httpapi.GuardOptions{Open: true})
	rt, w := httpapi.NewRouter(guard, nil), httptest.NewRecorder()
	r.Member().Mount(rt)
	rt.ServeHTTP(w, httptest.NewRequest(http.MethodPut, "/policy?topic="+topic, strings.NewReader(`{"paused":true}`)))
	return w.Code == http.StatusOK
}

// load returns the policies that a node on fs starts with, and its log.
func load(fs *faultfs.FS) (set *policy.Set, output string, err error) {
	var log logBuffer
	o := options(fs, "a")
	o.Logger, o.OnPolicies = log.logger(), func(s *policy.Set) { set = s }
	r, err := New(o)
	if err == nil {
		err = r.Close()
	}
	return set, log.String(), err
}

func TestAcknowledgedPolicySurvivesAPowerCut(t *testing.T) {
	for ops, acknowledged := 0, false; !acknowledged; ops++ {
		fs := faultfs.New()
		r := start(t, options(fs, "a"))
		if !pause(r, "first") {
			t.Fatal("the first policy was refused")
		}
		fs.CutAt(fs.Ops() + ops)
		acknowledged = pause(r, "second")
		for seed := range uint64(4) {
			set, log, err := load(fs.Crash(seed))
			if err != nil || log != "" || !set.Topic("first", false).Paused || acknowledged && !set.Topic("second", false).Paused {
				t.Fatalf("cut after %d operations, seed %d: a policy is lost; err %v, log %q", ops, seed, err, log)
			}
		}
	}
}

func TestNamesAreSavedTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := faultfs.New()
		r := start(t, options(fs, "a"))
		for i := range 2000 {
			r.Added(fmt.Sprint("t", i), "c")
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Minute)
		if saves := fs.Ops(faultfs.Rename); saves < 1 || saves > 3 {
			t.Errorf("%d saves in 2 busy seconds and an idle minute", saves)
		}
	})
}

func TestDeletionJustBeforeACrashHolds(t *testing.T) {
	fs := faultfs.New()
	r := start(t, options(fs, "a"), "t kept", "t deleted")
	if err := errors.Join(r.Member().CreateName("t", "elsewhere"), r.Close()); err != nil {
		t.Fatal(err)
	}
	again := start(t, options(fs, "a"), "t kept")
	expectChannels(t, again, "t", "[elsewhere kept] true")
	before, after := r.Member().Members()[0].Name, again.Member().Members()[0].Name
	if identity, _, _ := strings.Cut(before, "-"); before == after || !strings.HasPrefix(after, identity+"-") {
		t.Errorf("%s restarted as %s", before, after)
	}
}

func TestUnreadableFile(t *testing.T) {
	for name, tc := range map[string]struct {
		harm func(*faultfs.FS)
		err  string // empty if the file is to be set aside
	}{
		"flipped bit": {func(fs *faultfs.FS) { fs.FlipBit(statePath, 40, 0) }, ""},
		"emptied":     {func(fs *faultfs.FS) { fs.Truncate(statePath, 0) }, ""},
		"newer":       {func(fs *faultfs.FS) { fs.Edit(statePath, func([]byte) []byte { return frame(2, nil) }) }, "format version 2"},
		"read fails":  {func(fs *faultfs.FS) { fs.Fail(syscall.EIO, faultfs.Read) }, fileName},
	} {
		t.Run(name, func(t *testing.T) {
			fs := faultfs.New()
			if err := start(t, options(fs, "a"), "t c").Close(); err != nil {
				t.Fatal(err)
			}
			tc.harm(fs)
			_, log, err := load(fs)
			want := []string{statePath}
			if tc.err == "" {
				want[0] += damagedSuffix
				if err != nil || strings.Count(log, "level=ERROR") != 1 {
					t.Errorf("err %v, log %q", err, log)
				}
			} else if err == nil || !strings.Contains(err.Error(), tc.err) {
				t.Errorf("err = %v, want %q", err, tc.err)
			}
			if got := fs.Files(); !slices.Equal(got, want) {
				t.Errorf("files = %v, want %v", got, want)
			}
		})
	}
}

func FuzzStateFile(f *testing.F) {
	f.Add([]byte(`{"identity":"i","entries":[{"t":"t","s":"c","at":1},{"k":3,"t":"*","at":2,"v":"{}"}],"held":[["t","c"]]}`))
	f.Add(frame(fileVersion, []byte("{}")))
	f.Add([]byte(fileMagic))
	f.Fuzz(func(t *testing.T, b []byte) {
		if state, err := unframe(b); err == nil && !bytes.Equal(frame(fileVersion, state), b) {
			t.Errorf("%q was read as %q", b, state)
		}
		fs := faultfs.New()
		if err := vfs.WriteFile(fs, statePath, frame(fileVersion, b)); err != nil {
			t.Fatal(err)
		}
		if set, _, err := load(fs); err == nil && set == nil {
			t.Error("it started without giving its policies")
		}
	})
}
