package config

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// pollEvery is how often a source is read. Reading, unlike file events, sees through
// swapped symlinks at any depth, and works on any file system.
const pollEvery = 250 * time.Millisecond

// Source holds the rules last parsed from some files without an error.
type Source[T any] struct {
	kind  string
	read  func() ([]File, error)
	parse func([]File) (*T, error)
	log   *slog.Logger

	rules  atomic.Pointer[T]
	status atomic.Pointer[Status]
}

// Status says which files are in force, and whether newer ones were refused.
type Status struct {
	Kind     string    `json:"kind"`
	Files    []File    `json:"files,omitempty"`
	LoadedAt time.Time `json:"loaded_at"`
	Error    string    `json:"error,omitempty"`
}

// Open loads the rules, which kind names in logs and metrics.
func Open[T any](kind string, read func() ([]File, error), parse func([]File) (*T, error), log *slog.Logger) (*Source[T], error) {
	s := &Source[T]{kind: kind, read: read, parse: parse, log: log}
	return s, s.load(read())
}

// Rules returns the rules in force.
func (s *Source[T]) Rules() *T { return s.rules.Load() }

// Status returns the outcome of the last load.
func (s *Source[T]) Status() Status { return *s.status.Load() }

func (s *Source[T]) load(files []File, err error) error {
	if err != nil {
		return err
	}
	rules, err := s.parse(files)
	if err == nil {
		s.rules.Store(rules)
		s.status.Store(&Status{Kind: s.kind, Files: files, LoadedAt: time.Now()})
	}
	return err
}

type reading struct {
	files []File
	err   error
}

func (r reading) equal(other reading) bool {
	return slices.Equal(r.files, other.files) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

// Watch reloads until ctx ends: at each signal, and when the files have changed and then
// read the same twice, so that one half written is not taken.
func (s *Source[T]) Watch(ctx context.Context, signals <-chan os.Signal) {
	tried := reading{files: s.Status().Files}
	for last, ticks := tried, time.Tick(pollEvery); ; {
		forced := false
		select {
		case <-ctx.Done():
			return
		case <-signals:
			forced = true
		case <-ticks:
		}
		var now reading
		if now.files, now.err = s.read(); forced || now.equal(last) && !now.equal(tried) {
			tried = now
			s.reload(now)
		}
		last = now
	}
}

func (s *Source[T]) reload(r reading) {
	if err := s.load(r.files, r.err); err != nil {
		status := s.Status()
		status.Error = err.Error()
		s.status.Store(&status)
		s.log.Error("reload failed; the old files stay in force", "kind", s.kind, "error", err)
		return
	}
	s.log.Info("reloaded", "kind", s.kind)
}
