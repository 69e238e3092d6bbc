package httplimit

import (
	"context"
	"io"
	"sync"

	"github.com/ratelimit/ratelimit"
)

// heldBody is a response's body that frees a ticket's slots when it ends.
type heldBody struct {
	io.ReadCloser
	release func()
}

func holdUntilDone(ctx context.Context, body io.ReadCloser, ticket *ratelimit.Ticket) io.ReadCloser {
	release := sync.OnceFunc(ticket.Release)
	stop := context.AfterFunc(ctx, release)
	held := &heldBody{body, func() { stop(); release() }}
	if upgraded, ok := body.(io.Writer); ok { // the body of a 101 is the connection
		return struct {
			*heldBody
			io.Writer
		}{held, upgraded}
	}
	return held
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *heldBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
