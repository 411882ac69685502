package view

import (
	"cmp"

	"github.com/memkiller/memkiller/internal/display"
	"github.com/memkiller/memkiller/internal/doctor"
)

var levelStyles = map[doctor.Level]display.Style{
	doctor.LevelOK:      display.Green,
	doctor.LevelNote:    display.Dim,
	doctor.LevelWarning: display.Yellow,
	doctor.LevelError:   display.Red,
}

// Doctor lists the findings under the host and each unit, and ends with their count.
func Doctor(report doctor.Report) []display.Line {
	var lines []display.Line
	heading := ""
	for _, f := range report.Findings {
		if subject := cmp.Or(unitName(cmp.Or(f.Container, f.Unit), f.User, f.Service), "This host"); subject != heading {
			if heading != "" {
				lines = append(lines, nil)
			}
			heading = subject
			lines = append(lines, display.Bold.Of(heading))
		}
		lines = append(lines, display.Join(levelStyles[f.Level].Of(label(string(f.Level))), display.Plain.Of(f.Message)))
		if f.Fix != "" {
			lines = append(lines, field("", display.Bold.Of("fix: "), display.Plain.Of(f.Fix)))
		}
	}
	if report.Problems == 0 {
		return append(lines, nil, display.Green.Of("No problem found."))
	}
	return append(lines, nil, display.Red.Of(Count(report.Problems, "problem")+" found."))
}
