package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/reload"
	"github.com/ratelimit/ratelimit/internal/yamldoc"
)

// Options configure [Watch]. The zero value of each field is a safe default.
type Options struct {
	// Funcs are the functions that the file may refer to.
	Funcs *Funcs
	// Check may reject a valid file, at start-up and at each reload.
	Check func(*File) error
	// Logger receives the outcome of each reload, and [File.Warnings]. The default is slog.Default().
	Logger *slog.Logger
	// Interval is how often the file is read. A change takes effect once it has persisted for two
	// intervals, so that a partial write does not. The default is 250 ms.
	Interval time.Duration
}

// A Watcher enforces a policy file and reloads it when it changes. Counters belong to the
// policies' names, so a reload loses no count.
type Watcher struct {
	watcher *reload.Watcher[activeFile]
}

// An activeFile is a file with its middleware.
type activeFile struct {
	file    *File
	enforce func(http.Handler) http.Handler
}

// Status reports the outcome of a [Watcher]'s reloads. Its fields are:
//
//	Path              string
//	Loaded            time.Time // when the active policies were loaded
//	Reloads, Failures int       // the changes after the first load that were applied and rejected
//	Err               error     // why the file's current content is not active, or nil if it is
type Status = reload.Status

// Watch loads the file at path, and reloads it whenever its content changes, until
// [Watcher.Close]. It returns an error if the first load fails. A later failure is logged, and
// leaves the previous policies active. opts may be nil.
func Watch(rl *ratelimit.Limiter, path string, opts *Options) (*Watcher, error) {
	options := *cmp.Or(opts, &Options{})
	if options.Interval < 0 {
		return nil, fmt.Errorf("config: Options.Interval is negative (%v)", options.Interval)
	}
	logger := cmp.Or(options.Logger, slog.Default())
	watcher, err := reload.Watch(reload.Options[activeFile]{
		Path: path, Interval: options.Interval, Logger: logger,
		Read: func() ([]reload.File, error) {
			file, err := reload.ReadFile(path, yamldoc.MaxBytes)
			return []reload.File{file}, err
		},
		Parse: func(files []reload.File) (*activeFile, error) {
			file, err := Parse(path, files[0].Data, options.Funcs)
			if err == nil && options.Check != nil {
				err = options.Check(file)
			}
			if err != nil {
				return nil, err
			}
			for _, warning := range file.warnings {
				logger.Warn("ratelimit: "+warning.Message, "file", path, "line", warning.Line)
			}
			return &activeFile{file, file.Enforce(rl)}, nil
		},
		OnReload: func(before, after *activeFile) { logReload(logger.With("file", path), before.file, after.file) },
	})
	if err != nil {
		return nil, err
	}
	return &Watcher{watcher}, nil
}

func logReload(logger *slog.Logger, before, after *File) {
	logger.Info("ratelimit: the policy file was reloaded", "policies", len(after.policies))
	for _, p := range before.policies {
		if _, isKept := after.needs[p.Name]; !isKept {
			logger.Warn("ratelimit: a policy was removed", "policy", p.Name)
		}
	}
}

// Middleware enforces the policies that are active when a request arrives; see [File.Enforce].
func (w *Watcher) Middleware(next http.Handler) http.Handler {
	type fileHandler struct {
		http.Handler
		active *activeFile
	}
	var cached atomic.Pointer[fileHandler]
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		handler, active := cached.Load(), w.watcher.Current()
		if handler == nil || handler.active != active {
			handler = &fileHandler{active.enforce(next), active}
			cached.Store(handler)
		}
		handler.ServeHTTP(rw, r)
	})
}

// File returns the active file.
func (w *Watcher) File() *File { return w.watcher.Current().file }

// Policies returns the active policies.
func (w *Watcher) Policies() []ratelimit.Policy { return w.File().Policies() }

// Status returns the outcome of the reloads so far.
func (w *Watcher) Status() Status { return w.watcher.Status() }

// Reload loads the file now, even if it is unchanged, as for SIGHUP.
func (w *Watcher) Reload() error { return w.watcher.Reload() }

// Close stops watching. The middleware continues to enforce the active policies.
func (w *Watcher) Close() error {
	w.watcher.Close()
	return nil
}
