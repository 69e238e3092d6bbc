package httplimit

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/headers"
)

// response watches a handler begin its response. It has every optional method of net/http's
// writers, which fails or does nothing if the original lacks it. A wrapper that had only the
// original's would cost more than the rest of the middleware.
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

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *response) WriteHeader(status int) {
	if final := status >= http.StatusOK || status == http.StatusSwitchingProtocols; final {
		r.begin(status)
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(p []byte) (int, error) {
	r.begin(http.StatusOK)
	return r.ResponseWriter.Write(p)
}

func (r *response) WriteString(s string) (int, error) {
	r.begin(http.StatusOK)
	return io.WriteString(r.ResponseWriter, s)
}

func (r *response) ReadFrom(src io.Reader) (int64, error) {
	r.begin(http.StatusOK)
	return io.Copy(r.ResponseWriter, src)
}

func (r *response) Flush() { _ = r.FlushError() }

func (r *response) FlushError() error {
	r.begin(http.StatusOK)
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil && r.upgrades && r.status == 0 { // WebSocket libraries write their 101 on the connection
		r.status = http.StatusSwitchingProtocols
	}
	return conn, buffers, err
}

func (r *response) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := r.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated, but gin's streams require it.
func (r *response) CloseNotify() <-chan bool {
	if notifier, ok := r.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}
