package main

import (
	"fmt"
)

// enduranceRows take minutes, so they run only when -only names them.
func enduranceRows() []row {
	return []row{
		{"long-rss", "ratelimitd's peak memory through 5,000,000 distinct keys", peakMemory},
	}
}

func peakMemory(s *session) {
	keys, table := makeKeys(5_000_000, 0), newTable("", "peak RSS, MB")
	for _, store := range []string{"in memory", "on Redis"} {
		args := []string{"--policy", s.policyFile(10)}
		if store == "on Redis" {
			args = append(args, "--redis", "redis://"+s.single().addr)
		}
		d := startOurs(s, args...)
		s.fill(s.allowCaller(d), keys, 128)
		fmt.Fprintf(table, "%s\t%.0f\t\n", store, d.memory(s, "VmHWM"))
		s.end()
	}
	s.check(table.Flush())
}
