package main

import (
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/envoy"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
)

type checkCmd struct {
	Files             []string `arg:"" name:"file" help:"What to check."`
	EnvoyMergeDomains bool     `help:"Let several of Envoy's files add to one domain."`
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
		if len(files) == 0 {
			printWarnings([]string{path + ": the directory has no files"})
		}
		for _, file := range files {
			if envoy.Recognizes(file) {
				envoyFiles = append(envoyFiles, file)
			} else {
				errs = append(errs, checkPolicy(file))
			}
		}
	}
	return errors.Join(append(errs, c.checkEnvoy(envoyFiles))...)
}

func checkPolicy(file config.File) error {
	p, err := policy.Check(file)
	if err != nil {
		return err
	}
	fmt.Println(file.Name + ": ok")
	for _, rule := range p.Rules {
		fmt.Println(" ", rule)
	}
	printWarnings(p.Warnings)
	return nil
}

// checkEnvoy takes all the files together, because two may have one domain.
func (c *checkCmd) checkEnvoy(files []config.File) error {
	parsed, err := envoy.Settings{Merge: c.EnvoyMergeDomains}.Parse(files)
	if err != nil {
		return err
	}
	for _, file := range files {
		fmt.Println(file.Name + ": ok")
	}
	for _, rule := range parsed.Rules {
		fmt.Printf("  %v, shadow %t\n", rule.Limit, rule.Shadow)
	}
	printWarnings(parsed.Warnings)
	return nil
}

func printWarnings(warnings []string) {
	for _, warning := range warnings {
		fmt.Println("warning:", warning)
	}
}
