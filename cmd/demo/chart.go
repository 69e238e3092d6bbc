package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/local"
)

const (
	column  = 100 * time.Millisecond
	columns = 60
	count   = 10 // a second
)

// traffic is the requests that arrive in each column: a burst across a window's edge,
// a lone burst, then steady overload.
func traffic() []int {
	requests := make([]int, columns)
	requests[9], requests[10], requests[25] = 10, 10, 10
	for i := 40; i < columns; i++ {
		requests[i] = 3
	}
	return requests
}

var remarks = []string{
	"a burst at once, then the refill rate",
	"queues, and lets out an even flow",
	"twice the limit across the edge at 1 s",
	"never more than the limit in any second",
	"much the same, from ten counters",
}

func showAlgorithms(out io.Writer) error {
	fmt.Fprintf(out, "\nThe same traffic through each algorithm, at %d a second, on a simulated clock.\n", count)
	fmt.Fprintf(out, "A column is %v; a full bar is %d requests.\n\n", column, count)
	draw(out, "offered", traffic(), "")
	for algorithm := ratelimit.TokenBucket; algorithm <= ratelimit.SlidingWindow; algorithm++ {
		passed, err := simulate(algorithm)
		if err != nil {
			return err
		}
		draw(out, algorithm.String(), passed, remarks[algorithm])
	}
	fmt.Fprintf(out, "%15s", "")
	for s := range columns / 10 {
		fmt.Fprintf(out, "| %d s     ", s)
	}
	fmt.Fprintln(out, "|")
	return nil
}

// simulate returns how many requests go ahead in each column.
func simulate(algorithm ratelimit.Algorithm) ([]int, error) {
	limit := ratelimit.MustLimit(ratelimit.Spec{Name: "chart", Algorithm: algorithm, Count: count, Period: time.Second})
	var now time.Time
	lim := ratelimit.New(local.New(&local.Options{Now: func() time.Time { return now }}))
	var maxDelay time.Duration
	if algorithm == ratelimit.LeakyBucket {
		maxDelay = time.Second
	}
	passed := make([]int, columns+int(maxDelay/column))
	for i, requests := range traffic() {
		now = time.Unix(0, 0).Add(time.Duration(i) * column)
		for range requests {
			d, err := lim.Reserve(context.Background(), maxDelay, limit.For(""))
			if err != nil {
				return nil, err
			}
			if d.Allowed {
				passed[i+int(d.Delay/column)]++
			}
		}
	}
	return passed[:columns], nil
}

// draw prints a bar chart two lines high.
func draw(out io.Writer, name string, values []int, remark string) {
	blocks := []rune(" ▁▂▃▄▅▆▇█")
	var upper, lower strings.Builder
	var worst int
	for i, v := range values {
		eighths := (v*16 + count - 1) / count
		upper.WriteRune(blocks[max(eighths-8, 0)])
		lower.WriteRune(blocks[min(eighths, 8)])
		sum := 0
		for _, v := range values[max(i-9, 0) : i+1] {
			sum += v
		}
		worst = max(worst, sum)
	}
	if remark != "" {
		remark = "; " + remark
	}
	fmt.Fprintf(out, "%15s%s\n%-15s%s\n%15sat most %d in a second%s\n\n", "", upper.String(), name, lower.String(), "", worst, remark)
}
