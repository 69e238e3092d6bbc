package replay

import "time"

const maxBars = 24

// steps are the widths that a bar may have, in seconds. Each divides the next, so that bars can be joined.
var steps = []int64{1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 28 * 86400, 364 * 86400, 3640 * 86400}

// Bar is the requests of one span of time.
type Bar struct {
	Start    time.Time `json:"start"`
	Requests int64     `json:"requests"`
	Denied   int64     `json:"denied"`
}

// chart counts requests, which come in order, in bars that widen as the log goes on.
type chart struct {
	step int
	bars []Bar
}

func (c *chart) width() time.Duration { return time.Duration(steps[c.step]) * time.Second }

func (c *chart) add(at int64, denied bool) {
	second := at / 1e6
	for len(c.bars) > 0 && second-c.bars[0].Start.Unix() >= maxBars*steps[c.step] {
		narrow := c.bars
		c.step, c.bars = c.step+1, nil
		for _, b := range narrow {
			wide := c.barAt(b.Start.Unix())
			wide.Requests, wide.Denied = wide.Requests+b.Requests, wide.Denied+b.Denied
		}
	}
	bar := c.barAt(second)
	if bar.Requests++; denied {
		bar.Denied++
	}
}

// barAt adds bars up to the one that holds a second, and returns that.
func (c *chart) barAt(second int64) *Bar {
	width := steps[c.step]
	if len(c.bars) == 0 {
		c.bars = append(c.bars, Bar{Start: time.Unix(second-second%width, 0).UTC()})
	}
	for last := c.bars[len(c.bars)-1].Start; last.Unix()+width <= second; last = c.bars[len(c.bars)-1].Start {
		c.bars = append(c.bars, Bar{Start: last.Add(c.width())})
	}
	return &c.bars[len(c.bars)-1]
}
