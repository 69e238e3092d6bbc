package redislimit

import (
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/scripts"
)

// recipe says which pieces of Lua a script needs.
type recipe struct {
	twins    uint32 // a bit for each algorithm, by its letter
	general  bool   // batch.lua, not allow.lua
	together bool   // it writes with MSETEX
}

// source is a recipe's Lua. Both fields are strings, boxed once for all the commands that take them.
type source struct{ text, hash any }

var sources sync.Map // recipe to *source

func bitOf(k *algo.Kind) uint32 { return 1 << (k.Letter - 'a') }

func (r recipe) source(asks []wireAsk) *source {
	if made, ok := sources.Load(r); ok {
		return made.(*source)
	}
	var twins []string
	for i := range asks {
		twins = append(twins, asks[i].kind.Twin)
	}
	slices.Sort(twins)
	twins = slices.Compact(twins)
	text := scripts.Allow(twins[0], r.together)
	if r.general {
		text = scripts.Batch(twins, r.together)
	}
	made, _ := sources.LoadOrStore(r, &source{text, redis.NewScript(text).Hash()})
	return made.(*source)
}
