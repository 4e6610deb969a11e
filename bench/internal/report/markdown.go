package report

import (
	"fmt"
	"slices"
	"strings"
)

// Markdown returns the results as tables.
func (r *Results) Markdown() string {
	var speed, cost, scale, failures [][]string
	for _, w := range r.Workloads {
		medians := func(figure func(Sample) float64, u Unit) []string {
			return []string{median(w.Millrace, figure, u), median(w.NSQ, figure, u), median(w.JetStream, figure, u)}
		}
		speed = append(speed, slices.Concat([]string{w.Name, w.Work}, medians(value, w.Unit),
			[]string{ratio(w.overNSQ()), ratio(w.overJetStream()), diskShare(w), w.target(), stress(w.verdict())}))
		cost = append(cost, slices.Concat([]string{w.Name}, medians(cpu, Seconds), medians(peak, Bytes)))
		if w.Error != "" {
			failures = append(failures, []string{w.Name, w.Error})
		}
	}
	for _, c := range r.Checks {
		if c.Error != "" {
			failures = append(failures, []string{c.Case, c.Error})
			continue
		}
		scale = append(scale, []string{c.Case, c.Measure, c.Unit.Format(c.Value), bounds(c.Min, c.Unit, c.Max, c.Unit), stress(c.verdict())})
	}

	var b strings.Builder
	fmt.Fprintf(&b, "# Benchmark results\n\n%s\n\n", r.conditions())
	for _, v := range r.Versions {
		fmt.Fprintf(&b, "- %s\n", v)
	}
	table(&b, "Workloads\n\nFigures are medians. A ratio is the median of the rounds' ratios, with their range; above 1, Millrace is the better.",
		[]string{"Workload", "Work", "Millrace", "NSQ", "JetStream", "Against NSQ", "Against JetStream", "Of the disk's limit", "Target", "Verdict"}, speed)
	table(&b, "Broker CPU per message, and peak memory",
		[]string{"Workload", "Millrace CPU", "NSQ CPU", "JetStream CPU", "Millrace memory", "NSQ memory", "JetStream memory"}, cost)
	table(&b, "Scale", []string{"Case", "Measure", "Result", "Target", "Verdict"}, scale)
	table(&b, "Failures", []string{"Name", "Error"}, failures)
	return b.String()
}

func median(samples []Sample, figure func(Sample) float64, u Unit) string {
	if s := spreadOf(samples, figure); s != nil && s.Median > 0 {
		return u.Format(s.Median)
	}
	return ""
}

func ratio(s *Spread) string {
	if s == nil {
		return ""
	}
	return fmt.Sprintf("**%s** (%s–%s)", Times.Format(s.Median), scaled(s.Min, ""), scaled(s.Max, ""))
}

func diskShare(r Row) string {
	share := r.shareOfDisk()
	if share == nil {
		return ""
	}
	return fmt.Sprintf("%.0f%% of %s", 100*share.Median, median(r.Disk, value, r.Unit))
}

func stress(v Verdict) string {
	if v == Missed || v == Failed {
		return "**" + string(v) + "**"
	}
	return string(v)
}

var cellEscaper = strings.NewReplacer("|", `\|`, "\n", " ", "<", "&lt;")

// table writes a section, leaving out the columns that are empty in every row.
func table(b *strings.Builder, title string, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(b, "\n## %s\n\n", title)
	rule := slices.Repeat([]string{"---"}, len(header))
	for _, row := range slices.Concat([][]string{header, rule}, rows) {
		for i, cell := range row {
			if slices.ContainsFunc(rows, func(r []string) bool { return r[i] != "" }) {
				fmt.Fprintf(b, "| %s ", cellEscaper.Replace(cell))
			}
		}
		b.WriteString("|\n")
	}
}
