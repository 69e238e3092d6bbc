package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	spikeConnections = 2000
	spikeQuota       = 10_000 // as in envoyFile and policyFile
	spikeTime        = 8 * time.Second
	// nearDeadline is about what the slower calls take under this load, so that some are answered by the fallback.
	nearDeadline = 250 * time.Millisecond
)

// spike floods two replicas that have default timeouts, and checks that one key keeps to its quota.
func spike(s *session) {
	table := newTable("", "calls/s", "% of the quota", "degraded", "past the deadline", "breakers opened")
	for _, kind := range []struct {
		name    string
		callers func(*daemon) []decider
	}{
		{"HTTP", func(d *daemon) []decider { return []decider{s.allowCaller(d)} }},
		{"gRPC", func(d *daemon) []decider { return s.grpcCallers(d.grpc, time.Hour) }},
		{"gRPC, 250 ms deadlines", func(d *daemon) []decider { return s.grpcCallers(d.grpc, nearDeadline) }},
	} {
		r := s.single()
		args := []string{"--redis", "redis://" + r.addr, "--policy", r.policyFile(0), "--envoy-config", writeEnvoyFiles(r, envoyFile)}
		replicas := []*daemon{startOurs(r, args...), startOurs(r, args...)}
		callers := append(kind.callers(replicas[0]), kind.callers(replicas[1])...)
		time.Sleep(time.Second)
		n := s.flood(callers)
		opened := strings.Count(replicas[0].Output()+replicas[1].Output(), "deciding locally")
		percent := 100 * float64(n.admitted.Load()) / spikeQuota
		fmt.Fprintf(table, "%s\t%.0f\t%.1f\t%d\t%d\t%d\t\n", kind.name, float64(n.calls.Load())/spikeTime.Seconds(), percent, n.degraded.Load(), n.late.Load(), opened)
		if percent > 105 || opened > 0 {
			s.check(errors.Join(table.Flush(), errors.New("the spike was taken for an outage")))
		}
	}
	s.check(table.Flush())
}

// grpcCallers opens one replica's half of the connections.
func (s *session) grpcCallers(addr string, timeout time.Duration) (callers []decider) {
	for range spikeConnections / 2 {
		client := dialRLS(s, addr)
		_, err := askRLS(ctx, client, "warm")
		s.check(err)
		callers = append(callers, func(key string) (bool, error) {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return askRLS(ctx, client, key)
		})
	}
	return callers
}

type floodCounts struct{ calls, admitted, degraded, late atomic.Int64 }

func (s *session) flood(callers []decider) *floodCounts {
	var n floodCounts
	var running sync.WaitGroup
	keys, end := makeKeys(100_000, 0), time.Now().Add(spikeTime)
	for i := range spikeConnections {
		running.Go(func() {
			for turn := i; time.Now().Before(end); turn++ {
				key := "shared"
				if turn%4 != 0 {
					key = keys[(i*7919+turn)%len(keys)]
				}
				allowed, err := callers[i%len(callers)](key)
				switch n.calls.Add(1); {
				case errors.Is(err, errDegraded):
					n.degraded.Add(1)
				case status.Code(err) == codes.DeadlineExceeded:
					n.late.Add(1)
				default:
					s.check(err)
				}
				if allowed && key == "shared" {
					n.admitted.Add(1)
				}
			}
		})
	}
	running.Wait()
	return &n
}
