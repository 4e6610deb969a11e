package main

import (
	"log/slog"
	"time"

	"github.com/nsqio/go-nsq"
)

// A writer puts one topic's messages in a run of files, and finishes each
// message once it is safe. After an error, only abandon may be called.
type writer struct {
	layout *layout
	topic  string
	log    *slog.Logger

	file    *file          // nil between files
	last    *file          // the one before it, if any
	pending []*nsq.Message // written to file, but not yet synced
}

func (w *writer) write(m *nsq.Message, now time.Time) error {
	if err := w.rotate(now, true); err != nil {
		giveBack(m)
		return err
	}
	w.pending = append(w.pending, m)
	return w.file.writeLine(m.Body)
}

// rotate closes a file that is over and, if asked to, sees that one is open.
func (w *writer) rotate(now time.Time, open bool) (err error) {
	current := w.layout.series(w.topic, now)
	if w.file != nil && w.file.over(current, now) {
		if err := w.close(); err != nil {
			return err
		}
	}
	if w.file != nil || !open {
		return nil
	}
	revision := 0
	if w.last != nil && w.last.series == current {
		revision = w.last.revision + 1
	}
	if w.file, err = openFile(w.layout, current, revision, now); err != nil {
		return err
	}
	w.log.Info("opened", "file", w.file.out.Name())
	return nil
}

func (w *writer) sync() error {
	if w.file == nil {
		return nil
	}
	if err := w.file.sync(); err != nil {
		return err
	}
	for _, m := range w.pending {
		m.Finish()
	}
	w.pending = nil
	return nil
}

func (w *writer) close() error {
	if err := w.sync(); err != nil || w.file == nil {
		return err
	}
	w.file, w.last = nil, w.file
	path, err := w.last.close()
	if err == nil {
		w.log.Info("closed", "file", path)
	}
	return err
}

// abandon requeues the messages that may not be on the disk.
func (w *writer) abandon() {
	for _, m := range w.pending {
		giveBack(m)
	}
	w.pending = nil
}

// giveBack requeues a message, for a moment when this consumer will have left.
func giveBack(m *nsq.Message) { m.RequeueWithoutBackoff(time.Second) }
