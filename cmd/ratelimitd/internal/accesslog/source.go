package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine is the most bytes in a line that can be read.
const maxLine = 64 << 10

// Log is a named stream of lines, plain or gzipped.
type Log struct {
	Name string
	io.Reader
}

// source is a log that is being read.
type source struct {
	name   string
	lines  *bufio.Reader
	line   int
	latest int64 // the time of the last entry
}

func open(log Log) (*source, error) {
	raw := bufio.NewReader(log)
	var text io.Reader = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		var err error
		if text, err = gzip.NewReader(raw); err != nil {
			return nil, fmt.Errorf("%s: %w", log.Name, err)
		}
	}
	text = transform.NewReader(text, unicode.BOMOverride(transform.Nop))
	return &source{name: log.Name, lines: bufio.NewReaderSize(text, maxLine)}, nil
}

var errTooLong = errors.New("it is longer than 64 KiB")

// nextLine returns a line that is not blank, or errTooLong with the start of one, or io.EOF.
func (s *source) nextLine() (string, error) {
	for {
		raw, err := s.lines.ReadSlice('\n')
		s.line++
		line := string(bytes.TrimSpace(bytes.TrimPrefix(raw, []byte("\uFEFF")))) // logs that were joined have one each
		if errors.Is(err, bufio.ErrBufferFull) {
			for errors.Is(err, bufio.ErrBufferFull) {
				_, err = s.lines.ReadSlice('\n')
			}
			return line, errTooLong
		}
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return "", fmt.Errorf("%s:%d: %w", s.name, s.line, err)
		case line != "":
			return line, nil
		case err != nil:
			return "", err
		}
	}
}
