// Ratelimitd is the limiter as a service: a JSON API, forward auth for reverse proxies,
// and Envoy's rate limit protocol. Any number of replicas share one Redis.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"

	"github.com/alecthomas/kong"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
)

func main() {
	var cli struct {
		Serve   serveCmd   `cmd:"" help:"Run the service."`
		Check   checkCmd   `cmd:"" help:"Check policy files, and Envoy's files or directories."`
		Version versionCmd `cmd:"" help:"Print the version."`
	}
	parser := kong.Must(&cli, kong.Name("ratelimitd"), kong.Description("A rate limiter whose replicas share quotas through Redis."), kong.DefaultEnvars("RATELIMITD"))
	ctx, err := parser.Parse(os.Args[1:])
	if err != nil { // which may quote a URL given in the wrong place
		parser.Fatalf("%s", regexp.MustCompile(`://\S*`).ReplaceAllString(err.Error(), "://..."))
	}
	ctx.FatalIfErrorf(ctx.Run())
}

type checkCmd struct {
	Files []string `arg:"" name:"file" help:"What to check."`
}

func (c *checkCmd) Run() error {
	var errs []error
	var envoyFiles []config.File
	for _, path := range c.Files {
		files, err := config.Read(path)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		for _, file := range files {
			if envoy.Recognizes(file) {
				envoyFiles = append(envoyFiles, file)
			} else if p, err := policy.Parse([]config.File{file}); err != nil {
				errs = append(errs, err)
			} else {
				fmt.Println(file.Name + ": ok")
				for _, rule := range p.Rules {
					fmt.Printf("  %v, key %v, shadow %t\n", rule.Limit, rule.Key, rule.Shadow)
				}
			}
		}
	}
	// Together, because two files must not have one domain.
	parsed, err := envoy.Parse(envoyFiles)
	if err == nil {
		for _, file := range envoyFiles {
			fmt.Println(file.Name + ": ok")
		}
		for _, rule := range parsed.Rules {
			fmt.Println(" ", rule.Limit)
		}
	}
	return errors.Join(append(errs, err)...)
}

type versionCmd struct{}

func (versionCmd) Run() error {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return errors.New("this binary has no build information")
	}
	fmt.Println("ratelimitd", info.Main.Version, info.GoVersion)
	return nil
}
