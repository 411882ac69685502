package bench

import (
	"slices"
	"testing"
	"time"
)

func TestReactionRunsFromTheFirstFaultPastTheLimitToTheFirstTSTP(t *testing.T) {
	const trace = `# tracer: nop
         standin-41      [001] .....    98.000000: rss_stat: mm_id=7 curr=1 type=MM_ANONPAGES size=12288B
         standin-41      [001] .....   100.000000: rss_stat: mm_id=7 curr=1 type=MM_ANONPAGES size=8192B
         standin-42      [000] .....   100.000100: rss_stat: mm_id=8 curr=1 type=MM_ANONPAGES size=16384B
         standin-41      [001] .....   100.001000: rss_stat: mm_id=7 curr=1 type=MM_ANONPAGES size=12288B
         standin-41      [001] .....   100.002000: rss_stat: mm_id=7 curr=1 type=MM_ANONPAGES size=16384B
       memkiller-9       [000] d..1.   100.002500: signal_generate: sig=20 errno=0 code=0 comm=standin pid=42 grp=1 res=0
       memkiller-9       [000] d..1.   100.003500: signal_generate: sig=20 errno=0 code=0 comm=standin pid=41 grp=1 res=0
       memkiller-9       [000] d..1.   100.009000: signal_generate: sig=20 errno=0 code=0 comm=standin pid=41 grp=1 res=0
`
	trial := Trial{pid: 41, anonymousLimit: 8192, began: 99 * time.Second}
	if got := reactionsIn(trace, trial); !slices.Equal(got, []float64{2.5}) {
		t.Errorf("got %v, want one reaction of 2.5 ms", got)
	}
}
