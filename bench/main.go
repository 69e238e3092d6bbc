// Bench runs ratelimit and its peers in turn, on a Redis that it starts on loopback,
// and prints medians and ratios.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

var (
	only     = flag.String("only", "", "run the rows whose id matches this `pattern`")
	who      = flag.String("who", "", "run the contenders whose name matches this `pattern`")
	rounds   = flag.Int("rounds", 3, "turns for each contender")
	turnTime = flag.Duration("time", time.Second, "length of a turn")
	profile  = flag.String("cpuprofile", "", "write a CPU profile to this `file`")
)

// A row is one kind of work. It prints its own table.
type row struct {
	id, title string
	run       func(*session)
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	if addr := os.Getenv(idleEnv); addr != "" {
		log.Fatal(serveIdle(addr))
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			log.Fatal(err)
		}
		defer pprof.StopCPUProfile()
	}
	server, _ := exec.Command("redis-server", "--version").Output() // a row that needs it says that it is missing
	fmt.Printf("%s, %d cores, Redis %s; medians of %d turns of %v\n", runtime.Version(), runtime.NumCPU(), regexp.MustCompile(`\d+\.\d+\.\d+`).Find(server), *rounds, *turnTime)
	for _, r := range slices.Concat(redisRows(), memoryRows(), kindRows(), sizeRows(), leaseRows(), middlewareRows(), serviceRows(), enduranceRows()) {
		if regexp.MustCompile(*only).MatchString(r.id) && (*only != "" || !strings.HasPrefix(r.id, "long-")) {
			fmt.Printf("\n## %s: %s\n", r.id, r.title)
			s := new(session)
			r.run(s)
			s.end()
		}
	}
}

// session owns a row's servers, as a testing.T would.
type session struct{ cleanups []func() }

func (s *session) end() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
	s.cleanups = nil
}

func (s *session) Helper()                           {}
func (s *session) Cleanup(f func())                  { s.cleanups = append(s.cleanups, f) }
func (s *session) Errorf(format string, args ...any) { log.Printf(format, args...) }
func (s *session) Skipf(format string, args ...any)  { s.check(fmt.Errorf(format, args...)) }

func (s *session) FailNow() {
	s.end()
	os.Exit(1)
}

func (s *session) TempDir() string {
	dir, err := os.MkdirTemp("", "bench")
	s.check(err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (s *session) check(err error) {
	if err != nil {
		log.Print(err)
		s.FailNow()
	}
}
