package accesslog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Logs are open files, plain or gzipped, each in any mixture of the formats.
type Logs struct {
	files      []*file
	totalBytes int64
	readBytes  atomic.Int64
}

type file struct {
	io.ReadCloser
	name      string
	info      os.FileInfo // nil for standard input
	readBytes *atomic.Int64
}

func (f *file) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	f.readBytes.Add(int64(n))
	return n, err
}

// Open opens all the files at once, so that a wrong path fails before any is read.
func Open(paths []string, stdin io.Reader) (*Logs, error) {
	l := new(Logs)
	for _, path := range paths {
		if err := l.addFile(path, stdin); err != nil {
			l.Close()
			return nil, err
		}
	}
	if slices.ContainsFunc(l.files, func(f *file) bool { return f.info == nil || !f.info.Mode().IsRegular() }) {
		l.totalBytes = 0
	}
	return l, nil
}

func (l *Logs) addFile(path string, stdin io.Reader) error {
	if path == Stdin {
		if slices.ContainsFunc(l.files, func(f *file) bool { return f.info == nil }) {
			return errors.New("standard input is given twice")
		}
		l.files = append(l.files, &file{io.NopCloser(stdin), "standard input", nil, &l.readBytes})
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return fmt.Errorf("%s is a directory: name the logs in it", path)
	}
	for _, other := range l.files {
		if other.info != nil && os.SameFile(info, other.info) {
			return fmt.Errorf("%s and %s are the same file, whose requests would count twice", other.name, path)
		}
	}
	opened, err := os.Open(path)
	if err != nil {
		return err
	}
	l.files, l.totalBytes = append(l.files, &file{opened, path, info, &l.readBytes}), l.totalBytes+info.Size()
	return nil
}

// Close closes the files.
func (l *Logs) Close() {
	for _, f := range l.files {
		f.Close()
	}
}

// Progress returns the bytes read so far, and their total, which is 0 for a stream.
// Any goroutine may call it.
func (l *Logs) Progress() (readBytes, totalBytes int64) { return l.readBytes.Load(), l.totalBytes }

// Options configure [Logs.Read].
type Options struct {
	// Formats are tried on each line. With none, the unambiguous known formats are detected.
	Formats []*Format
	// Headers are the canonical names of the request headers to keep, besides X-Forwarded-For.
	Headers []string
	// ReorderWindow is the maximum number of lines by which a line may be out of order. The default is 200,000.
	ReorderWindow int
}

// Read calls yield with each request, ordered by time. An entry is valid only during the call.
// Its strings may be kept, but each retains those of its neighbors. Read can be called once.
func (l *Logs) Read(ctx context.Context, opts Options, yield func(*Entry)) (Summary, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	config, m := newParserConfig(opts), merger{reorderWindow: cmp.Or(opts.ReorderWindow, defaultReorderWindow)}
	for _, f := range l.files {
		batches := make(chan *batch, maxQueuedBatches)
		m.inputs = append(m.inputs, &input{name: f.name, batches: batches, loggedHeaders: make(headerSets, len(config.formats))})
		go new(source).produceBatches(ctx, f, config, batches)
	}
	err := m.mergeInputs(ctx, yield)
	return m.summary, err
}
