// Ratelimitd is the limiter as a service: a JSON API, forward auth for reverse proxies,
// and Envoy's rate limit protocol. Any number of replicas share one Redis.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"

	"github.com/alecthomas/kong"
)

func main() {
	var cli struct {
		Serve   serveCmd   `cmd:"" help:"Run the service."`
		Check   checkCmd   `cmd:"" help:"Check policy files, and Envoy's files or directories."`
		Explain explainCmd `cmd:"" help:"Say which limits a request matches, why, and under which key."`
		Replay  replayCmd  `cmd:"" help:"Run access logs through a policy, and report who would be denied."`
		Version versionCmd `cmd:"" help:"Print the version."`

		VersionFlag kong.VersionFlag `name:"version" env:"-" help:"Print the version."`
	}
	parser := kong.Must(&cli, kong.Name("ratelimitd"), kong.Description("A rate limiter whose replicas share quotas through Redis."),
		kong.DefaultEnvars("RATELIMITD"), kong.Vars{"version": version()})
	args, standsIn := os.Args[1:], filepath.Base(os.Args[0]) == upstreamName
	if standsIn {
		args = append([]string{"serve"}, args...)
	}
	ctx, err := parser.Parse(args)
	if err == nil && standsIn {
		err = cli.Serve.takeUpstreamEnv()
	}
	if err != nil { // which may quote a URL given in the wrong place
		parser.Fatalf("%s", regexp.MustCompile(`://\S*`).ReplaceAllString(err.Error(), "://..."))
	}
	ctx.FatalIfErrorf(ctx.Run())
}

type versionCmd struct{}

func (versionCmd) Run() error {
	_, err := fmt.Println(version())
	return err
}

func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "ratelimitd (unknown)"
	}
	return "ratelimitd " + info.Main.Version + " " + info.GoVersion
}
