package redislimit

import (
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/scripts"
)

// recipe says which pieces of Lua a script needs.
type recipe struct {
	algorithms uint16 // a bit for each
	general    bool   // batch.lua, not allow.lua
	together   bool   // it writes with MSETEX
}

// source is a recipe's Lua. Both fields are strings, boxed once for all the commands that take them.
type source struct{ text, hash any }

var sources sync.Map // recipe to *source

func (r *recipe) add(a ratelimit.Algorithm) { r.algorithms |= 1 << a }

func (r recipe) source() *source {
	if made, ok := sources.Load(r); ok {
		return made.(*source)
	}
	var twins []string
	for a := ratelimit.Algorithm(0); r.algorithms>>a != 0; a++ {
		if twin := algo.For(a).Twin; r.algorithms>>a&1 == 1 && !slices.Contains(twins, twin) {
			twins = append(twins, twin)
		}
	}
	text := scripts.Allow(twins[0], r.together)
	if r.general {
		text = scripts.Batch(twins, r.together)
	}
	made, _ := sources.LoadOrStore(r, &source{text, redis.NewScript(text).Hash()})
	return made.(*source)
}
