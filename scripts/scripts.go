// Package scripts holds the Lua that decides inside Redis: a file for each
// algorithm, joined into one script. It is redislimit's other half, and what the
// script takes and returns may change in any release. batch.lua describes both.
package scripts

import (
	"embed"
	"io/fs"
	"slices"
	"strings"
)

//go:embed *.lua
var files embed.FS

// Source returns the whole script: the prelude, every algorithm, and the batch.
func Source() string {
	names, _ := fs.Glob(files, "*_*.lua") // every algorithm's name has two words
	var source strings.Builder
	for _, name := range slices.Concat([]string{"prelude.lua"}, names, []string{"batch.lua"}) {
		text, _ := files.ReadFile(name) // embedded at build time
		source.Write(text)
	}
	return source.String()
}
