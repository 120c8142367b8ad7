package main

import (
	"bytes"
	_ "embed"
	"errors"
	"html/template"
	"os"
)

//go:embed chart.svg.tmpl
var chartTemplate string

const (
	barPitch     = 19
	maxBarLength = 440
	panelMargin  = 44
)

type panel struct {
	Title string
	Y     int
	Bars  []bar
}

type bar struct {
	Name, Label, Color string
	Y, Length          int
}

var classColors = map[class]string{classOurs: "#1f6feb", classPeer: "#6e7781"}

func writeChart(path string, tables []table) error {
	var chart struct {
		Panels []panel
		Height int
	}
	for _, t := range tables {
		if bars := t.listBars(); t.inChart && len(bars) > 0 {
			chart.Panels = append(chart.Panels, panel{Title: t.title, Y: chart.Height, Bars: bars})
			chart.Height += panelMargin + len(bars)*barPitch
		}
	}
	if len(chart.Panels) == 0 {
		return errors.New("chart: none of its rows has results")
	}
	var svg bytes.Buffer
	if err := template.Must(template.New("chart").Parse(chartTemplate)).Execute(&svg, chart); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o644)
}

// listBars returns our algorithms, the best peer and ulule, scaled to the highest rate among them.
func (t table) listBars() []bar {
	best, hasPeer := findResult(t.results, bestPeer)
	shown := filterSlice(t.results, func(r result) bool {
		return r.Error == "" && (r.Class == classOurs || r.Name == best.Name || r.Name == "ulule")
	})
	maxRate := 1.0
	for _, r := range shown {
		maxRate = max(maxRate, r.Measurements[rate])
	}
	bars := make([]bar, len(shown))
	for i, r := range shown {
		label := formatNumber(r.Measurements[rate]) + "/s"
		if hasPeer {
			label += ", " + formatRatio(r.Measurements[rate]/best.Measurements[rate])
		}
		length := max(1, int(maxBarLength*r.Measurements[rate]/maxRate))
		bars[i] = bar{Name: r.Name, Label: label, Color: classColors[r.Class], Y: i * barPitch, Length: length}
	}
	return bars
}
