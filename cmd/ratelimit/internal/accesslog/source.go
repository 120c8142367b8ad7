package accesslog

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxLineBytes holds the most headers that Caddy accepts by default, once escaped.
	maxLineBytes = 4 << 20
	bufferBytes  = 64 << 10

	// A file's chunks start small, because the merger may not need them for a long time.
	minChunkLines, maxChunkLines = 16, 1024
	maxChunkBytes                = 4 << 20
	// maxQueuedBatches also bounds how many chunks of a file are parsed in parallel.
	maxQueuedBatches = 4
)

// A chunk holds consecutive lines of a file, without the blank ones.
type chunk struct {
	text  []byte
	lines []lineSpan
}

// A lineSpan locates a line in [chunk.text].
type lineSpan struct {
	start, end, number int
	isTooLong          bool
}

var chunkPool = sync.Pool{New: func() any { return new(chunk) }}

// A source splits one file into chunks, a few ahead of the merger.
type source struct {
	reader     *bufio.Reader
	longLine   []byte
	lineNumber int // of the last line read
}

// produceBatches sends the batches in the file's order, each before its own goroutine has parsed it.
func (s *source) produceBatches(ctx context.Context, f *file, config *parserConfig, batches chan<- *batch) {
	err := s.openReader(f)
	for lineCount := minChunkLines; ; lineCount = min(2*lineCount, maxChunkLines) {
		c := chunkPool.Get().(*chunk)
		if c.text, c.lines = c.text[:0], c.lines[:0]; err == nil {
			err = s.fillChunk(c, lineCount)
		}
		b := &batch{fileName: f.name, readErr: err}
		b.parsing.Go(func() {
			b.parseChunk(c, newParser(config))
			chunkPool.Put(c)
		})
		select {
		case batches <- b:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

func (s *source) openReader(file io.Reader) error {
	s.reader = bufio.NewReaderSize(file, bufferBytes)
	magic, err := s.reader.Peek(2)
	if string(magic) == "\x1f\x8b" {
		if file, err = gzip.NewReader(s.reader); err != nil {
			return err
		}
		s.reader = bufio.NewReaderSize(file, bufferBytes)
		magic, err = s.reader.Peek(2)
	}
	if string(magic) == "\xff\xfe" || string(magic) == "\xfe\xff" { // UTF-16
		s.reader = bufio.NewReaderSize(transform.NewReader(s.reader, unicode.BOMOverride(transform.Nop)), bufferBytes)
	}
	if errors.Is(err, io.EOF) { // the file may still have one byte
		return nil
	}
	return err
}

func (s *source) fillChunk(c *chunk, lineCount int) (err error) {
	for err == nil && len(c.lines) < lineCount && len(c.text) < maxChunkBytes {
		var line []byte
		line, err = s.readLine()
		isTooLong := len(line) > maxLineBytes
		// A file truncated under its writer starts with zeros. Concatenated files have a byte-order mark on any line.
		line = bytes.TrimSpace(bytes.TrimPrefix(bytes.TrimLeft(line, "\x00"), []byte("\ufeff")))
		isW3CHeading := hasPrefix(line, "#Version:") || hasPrefix(line, "#Fields:")
		if (len(line) > 0 || isTooLong) && !isW3CHeading {
			c.lines = append(c.lines, lineSpan{len(c.text), len(c.text) + len(line), s.lineNumber, isTooLong})
			c.text = append(c.text, line...)
		}
	}
	return err
}

// readLine keeps only enough of an overlong line to detect that it exceeds maxLineBytes.
func (s *source) readLine() ([]byte, error) {
	s.lineNumber++
	line, err := s.reader.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return line, err
	}
	for s.longLine = s.longLine[:0]; ; line, err = s.reader.ReadSlice('\n') {
		if len(s.longLine) == 0 {
			line = bytes.TrimLeft(line, "\x00")
		}
		if len(s.longLine) <= maxLineBytes {
			s.longLine = append(s.longLine, line...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return s.longLine, err
		}
	}
}
