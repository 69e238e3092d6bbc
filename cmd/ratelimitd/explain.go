package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
)

type explainCmd struct {
	Policy     string   `required:"" placeholder:"FILE" help:"The policy."`
	Attributes []string `arg:"" optional:"" name:"name=value" help:"The request's attributes."`
}

func readPolicy(path string) (*policy.Policy, error) {
	file, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return policy.Parse([]config.File{file})
}

func (c *explainCmd) Run() error {
	p, err := readPolicy(c.Policy)
	if err != nil {
		return err
	}
	attributes := policy.Attributes{}
	for _, pair := range c.Attributes {
		name, value, ok := strings.Cut(pair, "=")
		name = strings.ToLower(name)
		if _, twice := attributes[name]; twice {
			return fmt.Errorf("the attribute %q is given twice", name)
		} else if !ok || name == "" {
			return fmt.Errorf("%q is not name=value", pair)
		}
		if attributes.Set(name, value); !slices.Contains(p.Reads, name) {
			printWarnings([]string{fmt.Sprintf("no limit reads %q; the policy reads %s", name, strings.Join(p.Reads, ", "))})
		}
	}
	explanations, err := p.Explain(attributes)
	for _, applies := range []bool{true, false} {
		for i := range explanations {
			if e := &explanations[i]; e.Applies == applies {
				printExplanation(e, attributes)
			}
		}
	}
	return err
}

func printExplanation(e *policy.Explanation, a policy.Attributes) {
	name := e.Rule.Limit.Name()
	if !e.Applies {
		fmt.Printf("%s does not apply: %s\n", name, e.Why)
		return
	}
	fmt.Printf("%s applies %s\n", name, e.Why)
	fmt.Printf("  limit: %s\n  from:  %s\n", strings.TrimPrefix(policy.Describe(e.Limit), name+": "), e.Source())
	if e.Limit != nil && !e.Limit.Spec().Starts.IsZero() {
		fmt.Println("  Its periods are counted from", e.Limit.Spec().Starts.Format(time.DateOnly)+".")
	}
	switch missing := e.Rule.Missing(a); {
	case len(e.Rule.Key) == 0:
		fmt.Println("  key:   none; everyone shares one quota")
	case len(missing) > 0:
		fmt.Printf("  key:   none; requests with no %s share one quota\n", strings.Join(missing, " or "))
	default:
		fmt.Printf("  key:   %q, from %s\n", e.Key, strings.Join(e.Rule.Key, "|"))
	}
	if e.Rule.Shadow {
		fmt.Println("  It is a shadow limit, so it denies nothing.")
	}
}
