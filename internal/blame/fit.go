package blame

import (
	"math"
	"slices"
)

const (
	maxRounds = 200
	// settled is the gain in log-likelihood, for each unit fitted, below which a fit stops.
	settled = 1e-5
)

// rates holds a number for each phase of each class.
type rates [][phases]float64

// model explains an amount in each tick as a sum over the runs that were
// active, each at the rate of its class and phase. It is a Poisson regression
// with non-negative rates, fitted by expectation-maximisation, which only has to
// visit the ticks whose amount is not zero.
type model struct {
	// exposure is how much of each phase all the ticks held.
	exposure rates
	points   []point
	total    float64
}

type point struct {
	*observation
	amount float64
}

func newModel(classes int, observations []observation, amount func(*observation) float64) *model {
	m := &model{exposure: make(rates, classes)}
	for i := range observations {
		o := &observations[i]
		for _, a := range o.activities {
			for p, count := range a.counts {
				m.exposure[a.class][p] += o.weight * float64(count)
			}
		}
		if y := o.weight * amount(o); y > 0 {
			m.points = append(m.points, point{o, y})
			m.total += y
		}
	}
	return m
}

// handicapped returns the model in which a class must pay factor times as much
// for whatever it explains. Under a huge factor it explains only what no other can.
func (m *model) handicapped(class classID, factor float64) *model {
	h := *m
	h.exposure = slices.Clone(m.exposure)
	for p := range firstRun {
		h.exposure[class][p] *= factor
	}
	return &h
}

// fit returns the likeliest rates and their log-likelihood, up to a constant.
func (m *model) fit() (rates, float64) {
	current, next := make(rates, len(m.exposure)), make(rates, len(m.exposure))
	for class := range current {
		current[class] = [phases]float64{1, 1, 1, 1}
	}
	likelihood := math.Inf(-1)
	for round := range maxRounds {
		clear(next)
		var now float64
		for _, pt := range m.points {
			expected := current.expect(pt.activities)
			now += pt.amount * math.Log(expected)
			scale := pt.amount / expected
			for _, a := range pt.activities {
				for p, count := range a.counts {
					next[a.class][p] += scale * float64(count)
				}
			}
		}
		for class := range next {
			for p, exposure := range m.exposure[class] {
				if exposure > 0 {
					// The floor keeps a vanishing rate clear of slow subnormal numbers.
					next[class][p] = max(next[class][p]*current[class][p]/exposure, 1e-100)
				}
			}
		}
		current, next = next, current
		// From the second round on the rates account for exactly the total, so
		// the other term of the Poisson likelihood is constant.
		if round > 1 && now-likelihood <= settled*m.total {
			return current, now
		}
		likelihood = now
	}
	return current, likelihood
}

func (r rates) expect(activities []activity) float64 {
	var sum float64
	for _, a := range activities {
		for p, count := range a.counts {
			sum += r[a.class][p] * float64(count)
		}
	}
	return sum
}

// apportion divides each amount among the classes that were active, and tells
// the share of a class's first run apart from that of its others.
func (m *model) apportion(r rates, visit func(pt point, class classID, first, recurring float64)) {
	for _, pt := range m.points {
		scale := pt.amount / r.expect(pt.activities)
		for i, a := range pt.activities {
			all := r.expect(pt.activities[i : i+1])
			first := r[a.class][firstRun] * float64(a.counts[firstRun])
			visit(pt, a.class, scale*first, scale*max(all-first, 0))
		}
	}
}
