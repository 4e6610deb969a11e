package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/apps/internal/tool"
)

const (
	// progressInterval is the time before each line of progress.
	progressInterval = 2 * time.Second
	// maxAnswer bounds a typed answer.
	maxAnswer = 256
)

// notef writes one line for people to standard error.
func (s *session) notef(format string, args ...any) {
	fmt.Fprintln(s.diag, printable(fmt.Sprintf(format, args...)))
}

func (s *session) warn(warnings []string) {
	for _, warning := range warnings {
		s.notef("warning: %s", warning)
	}
}

// confirm says what is about to happen, and fails unless the user agrees.
func (s *session) confirm(ctx context.Context, format string, args ...any) error {
	if s.notef(format, args...); s.yes {
		return nil
	}
	fmt.Fprint(s.diag, "Go on? [y/N] ")
	if s.answers == nil {
		s.answers = bufio.NewReaderSize(s.in, maxAnswer)
	}
	answers := make(chan string, 1)
	go func() { // a read cannot be cancelled, so this may last as long as the process
		line, _ := s.answers.ReadSlice('\n')
		answers <- string(line)
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(s.diag)
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed; answer y, or pass --yes")
	}
	return nil
}

// progress prints what describe says at intervals, until stop is called. Quick
// work prints nothing.
func (s *session) progress(ctx context.Context, describe func(context.Context) string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	start := time.Now()
	var printing sync.WaitGroup
	printing.Go(func() {
		for tool.Sleep(ctx, progressInterval) {
			if text := describe(ctx); ctx.Err() == nil {
				s.notef("%s (%s)", text, span(time.Since(start)))
			}
		}
	})
	return func() {
		cancel()
		printing.Wait()
	}
}

// saying is a description of progress that never changes.
func saying(text string) func(context.Context) string {
	return func(context.Context) string { return text }
}
