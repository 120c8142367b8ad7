// Package reload polls configuration files, and keeps their last valid content active.
package reload

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	defaultInterval = 250 * time.Millisecond
	// stablePollCount is the number of intervals for which a change must persist, so that a
	// partial write is not loaded.
	stablePollCount = 2
)

// A File is the name and content of one file.
type File struct {
	Name string
	Data []byte
}

// ReadFile reads up to maxBytes+1 bytes of a regular file, so that the parser can reject a larger one.
func ReadFile(path string, maxBytes int64) (File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // a pipe would block
		return File{}, fmt.Errorf("%s is not a regular file, so it cannot be watched", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	return File{Name: path, Data: data}, err
}

// Options configure [Watch].
type Options[T any] struct {
	Path     string        // for the Status and the log
	Interval time.Duration // between polls; the default is 250 ms
	Logger   *slog.Logger  // receives each failed reload; the default is slog.Default()

	Read  func() ([]File, error)
	Parse func([]File) (*T, error)
	// OnReload, if not nil, is called after each successful reload, but not after the first load.
	OnReload func(before, after *T)
}

// A Watcher holds the last valid configuration.
type Watcher[T any] struct {
	options Options[T]
	cancel  context.CancelFunc
	stopped chan struct{}

	current atomic.Pointer[T]
	status  atomic.Pointer[Status]

	mutex     sync.Mutex // serializes loads
	lastTried snapshot
}

// Watch loads the configuration, and reloads it whenever its content changes, until Close.
func Watch[T any](options Options[T]) (*Watcher[T], error) {
	options.Interval = cmp.Or(options.Interval, defaultInterval)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	w := &Watcher[T]{options: options, stopped: make(chan struct{})}
	if err := w.load(w.readSnapshot()); err != nil {
		return nil, err
	}
	w.status.Store(&Status{Path: options.Path, Loaded: time.Now()})
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(context.Background())
	go w.poll(ctx)
	return w, nil
}

// Current returns the active configuration.
func (w *Watcher[T]) Current() *T { return w.current.Load() }

// Status returns the outcome of the reloads so far.
func (w *Watcher[T]) Status() Status { return *w.status.Load() }

// Reload loads the configuration now, even if it is unchanged.
func (w *Watcher[T]) Reload() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.reload(w.readSnapshot())
}

// Close stops polling. The active configuration remains available.
func (w *Watcher[T]) Close() {
	w.cancel()
	<-w.stopped
}

// A snapshot is the result of one call of Options.Read.
type snapshot struct {
	files []File
	err   error
}

func (s snapshot) equals(other snapshot) bool {
	return fmt.Sprint(s.err) == fmt.Sprint(other.err) &&
		slices.EqualFunc(s.files, other.files, func(a, b File) bool { return a.Name == b.Name && bytes.Equal(a.Data, b.Data) })
}

func (w *Watcher[T]) readSnapshot() snapshot {
	files, err := w.options.Read()
	return snapshot{files, err}
}

// poll compares contents. Unlike file system events or modification times, that works with
// swapped symlinks, renames, bind mounts and network file systems.
func (w *Watcher[T]) poll(ctx context.Context) {
	defer close(w.stopped)
	var previous snapshot
	for unchangedCount := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(w.options.Interval):
		}
		w.mutex.Lock()
		latest := w.readSnapshot()
		if unchangedCount++; !latest.equals(previous) {
			previous, unchangedCount = latest, 0
		}
		if unchangedCount >= stablePollCount && !latest.equals(w.lastTried) {
			_ = w.reload(latest) // logged, and recorded in the status
		}
		w.mutex.Unlock()
	}
}

func (w *Watcher[T]) load(s snapshot) error {
	if w.lastTried = s; s.err != nil {
		return s.err
	}
	parsed, err := w.options.Parse(s.files)
	if err == nil {
		w.current.Store(parsed)
	}
	return err
}

func (w *Watcher[T]) reload(s snapshot) error {
	before, status := w.Current(), w.Status()
	defer w.status.Store(&status)
	if status.Err = w.load(s); status.Err != nil {
		status.Failures++
		w.options.Logger.Error("ratelimit: the configuration was not reloaded, and the previous one stays active",
			"file", w.options.Path, "error", status.Err)
		return status.Err
	}
	status.Reloads, status.Loaded = status.Reloads+1, time.Now()
	if w.options.OnReload != nil {
		w.options.OnReload(before, w.Current())
	}
	return nil
}
