// Demo shows three instances sharing one quota through Redis and keeping to it in an
// outage, then draws the same traffic through each algorithm.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

func main() {
	redisURL := flag.String("redis", "", "use the server at this `URL`, such as redis://127.0.0.1:6379, in place of an embedded one")
	flag.Parse()
	logging.Disable()
	if err := run(os.Stdout, *redisURL); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, redisURL string) error {
	server := "Redis"
	if redisURL == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer embedded.Close()
		server, redisURL = "an embedded miniredis", "redis://"+embedded.Addr()
	}
	opts, err := redis.ParseURL(redisURL)
	if err != nil {
		return errors.New("-redis must look like redis://[user:password@]host:port[/db]") // err may hold the password
	}
	if err := showFleet(out, opts, server+" at "+opts.Addr); err != nil {
		return err
	}
	return showAlgorithms(out)
}
