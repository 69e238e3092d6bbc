// Package scripts holds the Lua that decides inside Redis: a file for each
// algorithm, joined into one script. It is redislimit's other half, and what the
// script takes and returns may change in any release. batch.lua describes both.
package scripts

import (
	"embed"
	"strings"
)

//go:embed *.lua
var files embed.FS

// Source returns the whole script.
func Source() string {
	var source strings.Builder
	for _, name := range []string{"prelude", "token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_window", "batch"} {
		text, err := files.ReadFile(name + ".lua")
		if err != nil {
			panic(err) // embedded at build time
		}
		source.Write(text)
	}
	return source.String()
}
