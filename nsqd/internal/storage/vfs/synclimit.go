package vfs

// LimitSyncs returns a view of fsys in which at most n syncs run at once. Each
// one holds a thread, and more of them make no disk faster.
func LimitSyncs(fsys FS, n int) FS { return syncLimitFS{fsys, make(syncSlots, n)} }

// syncSlots holds a token for each sync under way.
type syncSlots chan struct{}

func (s syncSlots) take() { s <- struct{}{} }
func (s syncSlots) free() { <-s }

type syncLimitFS struct {
	FS
	slots syncSlots
}

func (l syncLimitFS) Open(name string, flag int) (File, error) {
	f, err := l.FS.Open(name, flag)
	if err != nil {
		return nil, err
	}
	return &syncLimitFile{f, l.slots}, nil
}

func (l syncLimitFS) SyncDir(dir string) error {
	l.slots.take()
	defer l.slots.free()
	return l.FS.SyncDir(dir)
}

type syncLimitFile struct {
	File
	slots syncSlots
}

func (f *syncLimitFile) Sync() error {
	f.slots.take()
	defer f.slots.free()
	return f.File.Sync()
}
