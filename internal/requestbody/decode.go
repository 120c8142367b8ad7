package requestbody

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// ErrUnsupportedEncoding reports a Content-Encoding that Decode cannot read.
var ErrUnsupportedEncoding = errors.New("unsupported Content-Encoding: expected gzip, deflate or none")

const gzipMagic = "\x1f\x8b"

// Decode returns the body of r without its Content-Encoding. maxBytes limits both the encoded and
// the decoded size. If the body was decompressed, encoded is the original; otherwise it is nil.
// The errors are those of [Buffer.ReadAll], [ErrUnsupportedEncoding], and those of a corrupt stream.
func (b *Buffer) Decode(r *http.Request, maxBytes int64) (decoded, encoded []byte, err error) {
	coding, err := getContentCoding(r.Header)
	if err != nil {
		return nil, nil, err
	}
	raw, err := b.ReadAll(r, maxBytes)
	// Some decompression middleware, such as echo's, leaves the header on the decoded body.
	if err != nil || len(raw) == 0 || coding == "" || coding == "gzip" && !bytes.HasPrefix(raw, []byte(gzipMagic)) {
		return raw, nil, err
	}
	if b.decoded.err == nil && int64(len(b.decoded.bytes)) <= maxBytes {
		// A decompressor is large, so it is not kept: a call with a higher maxBytes starts again.
		b.decoded.bytes = b.decoded.bytes[:0]
		if err := b.decompress(r, coding, raw, maxBytes); err != nil {
			return nil, nil, err
		}
	}
	decoded, err = b.decoded.getResult(maxBytes)
	return decoded, raw, err
}

func (b *Buffer) decompress(r *http.Request, coding string, raw []byte, maxBytes int64) error {
	source := bytes.NewReader(raw)
	decompressor, err := newDecompressor(coding, source)
	if err != nil {
		b.decoded.err = fmt.Errorf("invalid %s header: %w", coding, err)
		return nil
	}
	if err := b.fill(r.Context(), &b.decoded, decompressor, -1, maxBytes); err != nil {
		return err
	}
	// Servers differ in whether they read a second stream, so the key would be ambiguous.
	if b.decoded.isComplete() && source.Len() > 0 {
		b.decoded.err = fmt.Errorf("%d bytes follow the %s stream", source.Len(), coding)
	}
	return nil
}

func newDecompressor(coding string, source io.Reader) (io.Reader, error) {
	if coding == "deflate" {
		return zlib.NewReader(source)
	}
	reader, err := gzip.NewReader(source)
	if err != nil {
		return nil, err
	}
	reader.Multistream(false)
	return reader, nil
}

// getContentCoding returns "gzip", "deflate" or "". It rejects more than one coding.
func getContentCoding(header http.Header) (string, error) {
	coding := ""
	for _, line := range header["Content-Encoding"] {
		for name := range strings.SplitSeq(line, ",") {
			switch name = strings.ToLower(strings.TrimSpace(name)); {
			case name == "" || name == "identity":
			case coding == "" && (name == "gzip" || name == "x-gzip" || name == "deflate"):
				coding = strings.TrimPrefix(name, "x-")
			default:
				return "", ErrUnsupportedEncoding
			}
		}
	}
	return coding, nil
}
