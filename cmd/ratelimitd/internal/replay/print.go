package replay

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const (
	barWidth = 40
	keyWidth = 60
)

// printer writes numbers with separators, and lines up what tabs divide.
type printer struct {
	*message.Printer
	out *tabwriter.Writer
}

func (p printer) line(format string, args ...any) { _, _ = p.Fprintf(p.out, format+"\n", args...) }

// Print writes the report for a person.
func (r *Report) Print(w io.Writer) error {
	p := printer{message.NewPrinter(language.English), tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if r.Requests > 0 {
		p.line("%d requests, from %s to %s UTC", r.Requests, r.From.Format(time.DateTime), r.To.Format(time.DateTime))
		p.line("%d denied (%s)", r.Denied, percent(r.Denied, r.Requests))
		r.printLimits(p)
		printKeys(p, "Keys hit hardest", r.TopKeys)
		r.printChart(p)
	}
	if c := r.Compared; c != nil {
		p.line("\nThe old policy denies %d. Newly denied: %d. Newly allowed: %d.", c.DeniedBefore, c.NewlyDenied, c.NewlyAllowed)
		printKeys(p, "Newly denied", c.Keys)
	}
	for _, u := range r.UnreadableLines {
		p.line("\nUnreadable lines: %d, where %s. For example:", u.Lines, u.Cause)
		for _, example := range u.Examples {
			p.line("  %s", example)
		}
	}
	if len(r.Warnings) > 0 {
		p.line("\nwarning: %s", strings.Join(r.Warnings, "\nwarning: "))
	}
	return p.out.Flush()
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1)))
}

func (r *Report) printLimits(p printer) {
	p.line("\nLimit\tRequests\tDenied\t\tKeys\tCount\tFor 99%% of keys\tFor 99.9%%")
	busiest := slices.SortedStableFunc(slices.Values(r.Limits), func(a, b Limit) int {
		return cmp.Or(cmp.Compare(b.Denied, a.Denied), cmp.Compare(b.Requests, a.Requests))
	})
	for _, l := range busiest {
		name, about := l.Name, ""
		if l.Shadow {
			name += " (shadow)"
		}
		if l.Sampled {
			about = "~"
		}
		enough := func(count *int64) string {
			switch {
			case l.Keys == 0:
				return "-"
			case count == nil:
				return "a larger burst"
			}
			return p.Sprintf("%s%d", about, *count)
		}
		p.line("%s\t%d\t%d\t%s\t%s%d\t%d\t%s\t%s", name, l.Requests, l.Denied, percent(l.Denied, l.Requests), about, l.Keys, l.Count, enough(l.CountFor99), enough(l.CountFor999))
	}
}

func printKeys(p printer, title string, keys []Key) {
	if len(keys) > 0 {
		p.line("\n%s\tLimit\tDenied", title)
	}
	for _, k := range keys {
		key := fmt.Sprintf("%.*q", keyWidth, k.Key)
		if k.Key == "" {
			key = "(no key)"
		}
		p.line("%s\t%s\t%d", key, k.Limit, k.Denied)
	}
}

func (r *Report) printChart(p printer) {
	var peak int64 = 1
	for _, b := range r.Chart {
		peak = max(peak, b.Requests)
	}
	p.line("\nUTC\t# denied, . allowed\tRequests\tDenied")
	for _, b := range r.Chart {
		cells := func(n int64) int { return int((n*barWidth + peak - 1) / peak) }
		bar := strings.Repeat("#", cells(b.Denied)) + strings.Repeat(".", cells(b.Requests)-cells(b.Denied))
		p.line("%s\t%s\t%d\t%d", b.Start.Format(time.DateTime), bar, b.Requests, b.Denied)
	}
}
