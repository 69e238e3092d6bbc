package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
)

// httpCaller sends raw HTTP/1.1 on kept connections. net/http's client would take
// more of the machine than the servers under test do.
func (s *session) httpCaller(addr string, request func(key string) string) decider {
	type conn struct {
		net.Conn
		in *bufio.Reader
	}
	idle := make(chan conn, 4096)
	s.Cleanup(func() {
		for len(idle) > 0 {
			_ = (<-idle).Close()
		}
	})
	return func(key string) (bool, error) {
		var c conn
		select {
		case c = <-idle:
		default:
			dialled, err := net.Dial("tcp", addr)
			if err != nil {
				return false, err
			}
			c = conn{dialled, bufio.NewReader(dialled)}
		}
		_, err := io.WriteString(c, request(key))
		allowed, readErr := readResponse(c.in)
		idle <- c
		return allowed, errors.Join(err, readErr)
	}
}

func readResponse(in *bufio.Reader) (allowed bool, err error) {
	line, err := in.ReadSlice('\n')
	if allowed = bytes.HasPrefix(line, []byte("HTTP/1.1 200")); !allowed && !bytes.HasPrefix(line, []byte("HTTP/1.1 429")) {
		return false, errors.Join(err, fmt.Errorf("unexpected response %q", line))
	}
	length := 0
	for err == nil && len(line) > len("\r\n") {
		line, err = in.ReadSlice('\n')
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, err = strconv.Atoi(string(bytes.TrimSpace(value)))
		}
	}
	if err != nil {
		return false, err
	}
	body, err := in.Peek(length)
	if bytes.Contains(body, []byte(`"degraded":true`)) {
		err = errDegraded
	}
	_, _ = in.Discard(len(body))
	return allowed, err
}
