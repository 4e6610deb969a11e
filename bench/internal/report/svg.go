package report

import (
	"cmp"
	"fmt"
	"html"
	"strings"
)

// The chart is a grid of panels, one per workload, each on its own linear scale from zero.
const (
	chartWidth  = 960
	margin      = 28
	headerSpace = 112
	columns     = 3
	gutter      = 14
	panelWidth  = (chartWidth - 2*margin - (columns-1)*gutter) / columns
	panelHeader = 54
	padding     = 14
	barPitch    = 20
	barLeft     = padding + 66
	barSpan     = panelWidth - barLeft - 72 // leaves room for the figure
)

const chartStyle = `<style>
text{font:12px system-ui,-apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2933}
.title{font-size:22px;font-weight:700}.name{font-size:15px;font-weight:600}.note{fill:#616e7c}
.ratio{font-size:18px;font-weight:700;fill:#0b7285}.missed,.failed{fill:#c2410c}
.page{fill:#fff}.panel{fill:#f5f7fa}.range{stroke:#1f2933;opacity:.55}
.Millrace{fill:#15aabf}.NSQ{fill:#9aa5b1}.JetStream{fill:#b9a7e8}
@media(prefers-color-scheme:dark){text{fill:#e4e7eb}.note{fill:#9aa5b1}.ratio{fill:#66d9e8}.missed,.failed{fill:#ffa94d}
.page{fill:#0d1117}.panel{fill:#1a212b}.range{stroke:#fff}.NSQ{fill:#616e7c}.JetStream{fill:#7c68b8}}
</style>
`

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y int, class, anchor, s string) {
	fmt.Fprintf(c, `<text x="%d" y="%d" class="%s" text-anchor="%s">%s</text>`+"\n", x, y, class, anchor, html.EscapeString(s))
}

func (r *Results) svg() string {
	var panels canvas
	y := headerSpace
	for start := 0; start < len(r.Workloads); start += columns {
		rows := r.Workloads[start:min(start+columns, len(r.Workloads))]
		height := 0
		for _, row := range rows {
			height = max(height, panelHeader+len(bars(row))*barPitch+padding/2)
		}
		for i, row := range rows {
			panels.panel(margin+i*(panelWidth+gutter), y, height, row)
		}
		y += height + gutter
	}

	var c canvas
	height := y - gutter + margin
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n", chartWidth, height)
	c.WriteString("<title>Millrace benchmark</title>\n" + chartStyle + `<rect class="page" width="100%" height="100%" rx="10"/>` + "\n")
	c.text(margin, 46, "title", "start", "Millrace benchmark")
	c.text(margin, 72, "note", "start", "Bars are medians, and lines span the rounds. The large figure is Millrace's advantage over the peer below it.")
	c.text(margin, 90, "note", "start", r.conditions())
	return c.String() + panels.String() + "</svg>\n"
}

type bar struct {
	broker string
	*Spread
}

func bars(r Row) (all []bar) {
	for _, b := range []bar{{"Millrace", spreadOf(r.Millrace, value)}, {"NSQ", spreadOf(r.NSQ, value)}, {"JetStream", spreadOf(r.JetStream, value)}} {
		if b.Spread != nil {
			all = append(all, b)
		}
	}
	return all
}

var captions = map[Unit]string{PerSecond: "messages per second", Seconds: "p99 latency, less is better", Bytes: "peak memory, less is better"}

func (c *canvas) panel(x, y, height int, r Row) {
	fmt.Fprintf(c, `<g transform="translate(%d %d)"><rect class="panel" width="%d" height="%d" rx="8"/>`+"\n", x, y, panelWidth, height)
	c.text(padding, 25, "name", "start", r.Name)
	c.text(padding, 42, "note", "start", captions[r.Unit])
	verdict, right := r.verdict(), panelWidth-padding
	if verdict == Failed {
		c.text(right, 26, "ratio failed", "end", "failed")
	} else if s := cmp.Or(r.overNSQ(), r.overJetStream()); s != nil {
		c.text(right, 26, "ratio "+string(verdict), "end", Times.Format(s.Median))
	}
	if verdict == Met || verdict == Missed {
		c.text(right, 42, "note "+string(verdict), "end", r.target()+" "+string(verdict))
	}

	longest := 0.0
	for _, b := range bars(r) {
		longest = max(longest, b.Max)
	}
	length := func(v float64) float64 { return max(1, v/longest*barSpan) }
	for i, b := range bars(r) {
		top := panelHeader + i*barPitch
		c.text(padding, top+11, "note", "start", b.broker)
		fmt.Fprintf(c, `<rect class="%s" x="%d" y="%d" width="%.1f" height="14" rx="2"/>`, b.broker, barLeft, top, length(b.Median))
		fmt.Fprintf(c, `<path class="range" d="M%.1f %dH%.1f"/>`+"\n", barLeft+length(b.Min), top+7, barLeft+length(b.Max))
		c.text(barLeft+int(length(b.Max))+6, top+11, "figure", "start", r.Unit.Format(b.Median))
	}
	c.WriteString("</g>\n")
}
