package table_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/table"
)

func TestATableWhoseKeysComeAndGoStaysSmall(t *testing.T) {
	const perMinute, minutes = 1000, 300
	l := ratelimit.MustLimit(ratelimit.Spec{Name: "test", Count: 10, Period: time.Second})
	keys := table.New[struct{}](20_000)
	for i := range perMinute * minutes {
		now := int64(i) * time.Minute.Microseconds() / perMinute
		shard, position := keys.Lock(table.KeyOf(l.For(strconv.Itoa(i))), true, now)
		shard.RankBy(position, l, 9, now, time.Second.Microseconds())
		shard.Unlock()
	}
	held := 0
	for shard := range keys.Shards() {
		for range shard.All() {
			held++
		}
	}
	assert.Less(t, held, 4*perMinute, "a key lingers for a minute")
}
