package httplimit

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/felixge/httpsnoop"

	"github.com/ratelimit/ratelimit/internal/headers"
)

// response watches a handler begin its response.
type response struct {
	http.ResponseWriter
	status   int // 0 until it is seen
	upgrades bool
}

// begin runs just before the header is sent.
func (r *response) begin(status int) {
	if r.status == 0 {
		r.status = status
		headers.KeepStricter(r.Header(), status)
	}
}

func (r *response) WriteHeader(status int) {
	if final := status >= http.StatusOK || status == http.StatusSwitchingProtocols; final {
		r.begin(status)
	}
	r.ResponseWriter.WriteHeader(status)
}

// watched returns a writer with just the optional interfaces that the original has.
func (r *response) watched() http.ResponseWriter {
	return httpsnoop.Wrap(r.ResponseWriter, httpsnoop.Hooks{
		WriteHeader: func(httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc { return r.WriteHeader },
		Write: func(write httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) { r.begin(http.StatusOK); return write(p) }
		},
		ReadFrom: func(readFrom httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) { r.begin(http.StatusOK); return readFrom(src) }
		},
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { r.begin(http.StatusOK); flush() }
		},
		Hijack: func(hijack httpsnoop.HijackFunc) httpsnoop.HijackFunc {
			return func() (net.Conn, *bufio.ReadWriter, error) {
				conn, buffers, err := hijack()
				if err == nil && r.upgrades && r.status == 0 { // WebSocket libraries write their 101 on the connection
					r.status = http.StatusSwitchingProtocols
				}
				return conn, buffers, err
			}
		},
	})
}
