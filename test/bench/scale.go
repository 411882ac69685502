package bench

import "time"

// The terms of the scale row, natively and in the guest.
const (
	ScaleTrials = 10
	// ScaleWindow, over which idle CPU is read, holds exactly one of the watchdog's pings.
	ScaleWindow = time.Minute
)

// ScaleSizes are the numbers of units.
var ScaleSizes = []int{10, 100, 1000}

// ScaleColumns are the columns of a table with a line for each size.
var ScaleColumns = []string{"Start-up, s", "Anonymous, MiB", "Idle CPU, ms", "Idle wake-ups", "Median reaction, ms"}
