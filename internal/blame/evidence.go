package blame

import (
	"cmp"
	"slices"
)

const (
	// judgedShare is the part of a session's runs that is judged. What the later
	// ones wrote may be garbage that nothing has had the time to reuse.
	judgedShare = 0.6
	// burstQuantile caps what one tick counts for as evidence, so that a single
	// large allocation does not outvote many small ones.
	burstQuantile = 0.5
	// maxTested bounds the refits of one report.
	maxTested = 6
	// excluded is the handicap that takes a class out of a model.
	excluded = 1e6
	// A class with soleShare of the runs of a busy worker is always running, and
	// so cannot be told from the rest of the process. Unless growth shows apart
	// from it, noJobHandicap settles that doubt against the class.
	soleShare     = 0.9
	noJobHandicap = 4
)

// recording is all that is known about one worker.
type recording struct {
	ticks []tick
	kept  map[uint32]remains
	// sampleBytes is the memory that one sample stands for.
	sampleBytes uint64
}

// observation is a tick and what remains of it.
type observation struct {
	tick
	remains
}

// evidence is what a session shows about one class.
type evidence struct {
	// runs started in any tick, judgedRuns in a judged one.
	runs, judgedRuns float64
	gained           float64
	// The lasting bytes of the first run and of the others, and the filler among the latter.
	first, recurring, filler float64
	// occasions is the effective number of ticks that left something.
	occasions float64
	// thirds divides those among the early, middle and late judged runs, and sums to 1.
	thirds [3]float64
	// support is the log-likelihood, in occasions, that the fit loses without the class.
	support float64
}

// findings is what a session shows.
type findings struct {
	classes     []evidence
	growth      int64
	written     float64
	sampleBytes float64
}

func weigh(classes int, recordings []recording) findings {
	f := findings{classes: make([]evidence, classes)}
	var all, judged []observation
	for _, r := range recordings {
		observations := make([]observation, len(r.ticks))
		for i, t := range r.ticks {
			observations[i] = observation{t, r.kept[t.sweep]}
			f.written += t.weight * float64(t.written)
		}
		all = append(all, observations...)
		judged = append(judged, observations[:judgedTicks(r.ticks)]...)
		f.growth += growth(r.ticks)
		f.sampleBytes = max(f.sampleBytes, float64(r.sampleBytes))
	}
	// Workers are swept in step, so this is the order of time.
	slices.SortStableFunc(judged, func(a, b observation) int { return cmp.Compare(a.sweep, b.sweep) })

	gains := newModel(classes, all, func(o *observation) float64 { return float64(o.gained) })
	gainRates, _ := gains.fit()
	gains.apportion(gainRates, func(_ point, class classID, first, recurring float64) {
		f.classes[class].gained += first + recurring
	})
	lasting := newModel(classes, judged, func(o *observation) float64 { return float64(o.bytes) })
	for class := range f.classes {
		f.classes[class].runs = gains.exposure[class][starting]
		f.classes[class].judgedRuns = lasting.exposure[class][starting]
	}
	if len(lasting.points) > 0 {
		f.weighLasting(lasting, judged)
	}
	return f
}

func (f *findings) weighLasting(lasting *model, judged []observation) {
	amounts := make([]float64, len(lasting.points))
	for i, pt := range lasting.points {
		amounts[i] = pt.amount
	}
	slices.Sort(amounts)
	burst := amounts[int(burstQuantile*float64(len(amounts)-1))]
	var sum, squares float64
	for _, amount := range amounts {
		amount = min(amount, burst)
		sum, squares = sum+amount, squares+amount*amount
	}
	// The samples that one run leaves are not independent, so evidence is
	// counted in occasions of the typical size and not in samples.
	occasion := squares / sum
	votes := newModel(len(f.classes), judged, func(o *observation) float64 { return min(float64(o.bytes), burst) / occasion })

	voteRates, likelihood := votes.fit()
	if all, most := f.judgedRuns(); most >= soleShare*all {
		handicapped := votes.handicapped(noJob, noJobHandicap)
		if r, l := handicapped.fit(); likelihood-l < minSupport/2 {
			votes, voteRates, likelihood = handicapped, r, l
			lasting = lasting.handicapped(noJob, noJobHandicap)
		}
	}

	lastingRates, _ := lasting.fit()
	lasting.apportion(lastingRates, func(pt point, class classID, first, recurring float64) {
		e := &f.classes[class]
		e.first += first
		e.recurring += recurring
		e.filler += recurring * float64(pt.filler) / float64(pt.bytes)
	})
	for _, class := range f.countOccasions(votes, voteRates, judged) {
		_, without := votes.handicapped(class, excluded).fit()
		f.classes[class].support = max(likelihood-without, 0)
	}
}

// judgedRuns counts those of all classes, and of the commonest.
func (f *findings) judgedRuns() (all, most float64) {
	for _, e := range f.classes {
		all, most = all+e.judgedRuns, max(most, e.judgedRuns)
	}
	return all, most
}

// countOccasions fills in occasions and thirds. It returns the classes with
// the most votes, which are the ones worth a refit.
func (f *findings) countOccasions(votes *model, r rates, judged []observation) []classID {
	type tally struct{ votes, squares, ran, ranInAll float64 }
	tallies := make([]tally, len(f.classes))
	for _, o := range judged {
		for _, a := range o.activities {
			tallies[a.class].ranInAll += o.weight * float64(a.counts[running])
		}
	}
	next := 0
	votes.apportion(r, func(pt point, class classID, _, share float64) {
		for ; &judged[next] != pt.observation; next++ {
			for _, a := range judged[next].activities {
				tallies[a.class].ran += judged[next].weight * float64(a.counts[running])
			}
		}
		t := &tallies[class]
		t.votes += share
		// Half of a tick's amount is half an occasion, not a whole small one.
		t.squares += share * pt.amount
		f.classes[class].thirds[min(int(3*t.ran/max(t.ranInAll, 1)), 2)] += share
	})

	var tested []classID
	for class, t := range tallies {
		if t.squares == 0 {
			continue
		}
		e := &f.classes[class]
		e.occasions = t.votes * t.votes / t.squares
		for i := range e.thirds {
			e.thirds[i] /= t.votes
		}
		if e.occasions >= 1 {
			tested = append(tested, classID(class)) //nolint:gosec // Below maxClasses.
		}
	}
	slices.SortFunc(tested, func(a, b classID) int { return cmp.Compare(tallies[b].votes, tallies[a].votes) })
	return tested[:min(len(tested), maxTested)]
}

// judgedTicks returns how many ticks it took for judgedShare of the runs to start.
func judgedTicks(ticks []tick) int {
	sums := make([]float64, len(ticks))
	var runs float64
	for i, t := range ticks {
		for _, a := range t.activities {
			runs += t.weight * float64(a.counts[starting])
		}
		sums[i] = runs
	}
	n, _ := slices.BinarySearch(sums, runs*judgedShare)
	return n
}

// growth compares the low points of the first and the last fifth of the
// session, which no passing peak moves.
func growth(ticks []tick) int64 {
	if len(ticks) == 0 {
		return 0
	}
	first, last := ticks[0], ticks[len(ticks)-1]
	fifth := (last.sweep - first.sweep) / 5
	early, late := first.anonymous, last.anonymous
	for _, t := range ticks {
		if t.sweep <= first.sweep+fifth {
			early = min(early, t.anonymous)
		}
		if t.sweep >= last.sweep-fifth {
			late = min(late, t.anonymous)
		}
	}
	return int64(late) - int64(early) //nolint:gosec // Sizes of memory.
}
