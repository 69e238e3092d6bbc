package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/term"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/accesslog"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/replay"
)

type replayCmd struct {
	Policy           string    `required:"" placeholder:"FILE" help:"The policy to try."`
	Compare          string    `placeholder:"OLD" help:"Also show who would be denied that this policy allows."`
	JSON             bool      `name:"json" help:"Report in JSON."`
	SecretAttributes []string  `placeholder:"NAME" help:"Attributes that are shown only as a hash, besides those that look like credentials."`
	TrustedProxies   []network `default:"127.0.0.0/8,::1,unix" help:"Addresses and CIDR ranges whose logged X-Forwarded-For names the client."`
	Logs             []string  `arg:"" optional:"" name:"log" help:"Access logs, plain or gzipped, in any order. With none, or -, standard input."`
}

func (c *replayCmd) Run() (err error) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the report has the warnings
	opts := replay.Options{Secrets: c.SecretAttributes, TrustedProxies: prefixesOf(c.TrustedProxies)}
	if opts.Policy, err = readPolicy(c.Policy); err == nil && c.Compare != "" {
		opts.Old, err = readPolicy(c.Compare)
	}
	if err != nil {
		return err
	}
	var p progress
	if opts.Logs, err = c.openLogs(&p); err != nil {
		return err
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		opts.Progress = p.show
	}
	report, err := replay.Run(opts)
	if p.clear(); err != nil {
		return err
	}

	if c.JSON {
		err = json.MarshalWrite(os.Stdout, report, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
		fmt.Println()
	} else {
		err = report.Print(os.Stdout)
	}
	if report.Requests == 0 {
		return errors.New("the logs hold no request that can be read")
	}
	return err
}

// openLogs leaves the files to be closed when the program ends.
func (c *replayCmd) openLogs(p *progress) (logs []accesslog.Log, err error) {
	if len(c.Logs) == 0 && term.IsTerminal(int(os.Stdin.Fd())) {
		return nil, errors.New("name the logs, or pipe one in")
	} else if len(c.Logs) == 0 {
		c.Logs = []string{"-"}
	}
	for _, name := range c.Logs {
		file := os.Stdin
		if name != "-" {
			if file, err = os.Open(name); err != nil {
				return nil, err
			}
		}
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			p.size += info.Size()
		} else {
			p.hasPipe = true
		}
		logs = append(logs, accesslog.Log{Name: name, Reader: io.TeeReader(file, p)})
	}
	return logs, nil
}

// progress is a line on the terminal that says how far a replay has come. What is read is written to it.
type progress struct {
	size    int64
	hasPipe bool
	read    atomic.Int64
	shownAt time.Time
}

func (p *progress) Write(b []byte) (int, error) {
	p.read.Add(int64(len(b)))
	return len(b), nil
}

func (p *progress) show(requests int64) {
	if time.Since(p.shownAt) < 100*time.Millisecond {
		return
	}
	p.shownAt = time.Now()
	if fmt.Fprintf(os.Stderr, "\r%d requests", requests); !p.hasPipe {
		fmt.Fprintf(os.Stderr, ", %d%%", 100*p.read.Load()/max(p.size, 1))
	}
}

func (p *progress) clear() {
	if !p.shownAt.IsZero() {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
