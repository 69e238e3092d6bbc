package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Fields is a mapping's values, by their names in lower case.
type Fields struct {
	owner  Node
	values map[string]Node
}

// Fields reads a mapping. If known names are given, any other is a problem.
func (n Node) Fields(known ...string) Fields {
	f := Fields{n, map[string]Node{}}
	if !n.is(yaml.MappingNode, "a mapping of fields") {
		return f
	}
	values := map[string]yaml.Node{}
	if len(n.yaml.Content) > 2*maxFields {
		n.Fail("has more than %d fields", maxFields)
	} else if err := n.load(values); err != nil {
		n.failWith(err)
	}
	for _, written := range slices.Sorted(maps.Keys(values)) {
		name, value := strings.ToLower(written), n.child(written, new(values[written]))
		times := 0
		for i := 0; i < len(n.yaml.Content); i += 2 {
			if key := n.yaml.Content[i]; key.Value == written {
				value.line, times = key.Line, times+1
			}
		}
		if _, twice := f.values[name]; twice {
			value.Fail("is given twice")
		} else if times > 1 {
			value.doubt("the last counts", "is given twice")
		} else if known != nil && !slices.Contains(known, name) {
			value.Fail("unknown field; the fields here are %s", strings.Join(known, ", "))
		}
		f.values[name] = value
	}
	return f
}

// load reads a mapping and resolves "<<". Read leniently, each field is laid over those before it, as yaml.v2 does.
func (n Node) load(values map[string]yaml.Node) error {
	if !n.doc.lenient {
		return n.yaml.Load(&values)
	}
	for pair := range slices.Chunk(n.yaml.Content, 2) {
		var found map[string]yaml.Node
		if err := (&yaml.Node{Kind: yaml.MappingNode, Content: pair}).Load(&found, yaml.WithUniqueKeys(false)); err != nil {
			return err
		}
		for name, value := range found {
			earlier := values[name]
			under, over := cmp.Or(earlier.Alias, &earlier), cmp.Or(value.Alias, &value)
			if under.Kind == yaml.MappingNode && over.Kind == yaml.MappingNode {
				value = yaml.Node{Kind: yaml.MappingNode, Line: value.Line, Content: slices.Concat(under.Content, over.Content)}
			}
			values[name] = value
		}
	}
	return nil
}

// Get returns a field, which may be absent.
func (f Fields) Get(name string) Node {
	if n, ok := f.values[name]; ok {
		return n
	}
	return Node{doc: f.owner.doc, field: name, line: f.owner.line}
}

// Need returns a field that must have a value.
func (f Fields) Need(name string) Node {
	n := f.Get(name)
	if !n.Present() || n.yaml.Kind == yaml.ScalarNode && n.yaml.Value == "" {
		n.Fail("is required")
	}
	return n
}

// Names returns the fields' names, sorted.
func (f Fields) Names() []string { return slices.Sorted(maps.Keys(f.values)) }
