package restart_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memkiller/memkiller/internal/restart"
)

// TestNonsenseThatPassesCheckWedgesNothing garbles the stored form of each
// phase. Whatever Check lets through must neither panic nor spin, and must
// leave the unit guarded once its worker has been replaced.
func TestNonsenseThatPassesCheckWedgesNothing(t *testing.T) {
	life := []string{"ready a 1", "size a 1 150", "pause all 1h", "wait 15m", "resume all", "idle a", "supervisor a stopping", "exit a 1", "supervisor a down"}
	var records []string
	p := newPlayer(t)
	for _, line := range life {
		p.play(strings.Fields(line))
		records = append(records, p.disk["a"])
	}

	rng, passed := rand.New(rand.NewPCG(1, 0)), 0
	for range 2000 {
		u := decode([]byte(records[rng.IntN(len(records))]))
		for range 1 + rng.IntN(4) {
			garble(rng, u)
		}
		if u.Key != "a" || u.Check() != nil {
			continue
		}
		passed++
		p := newPlayer(t)
		p.now, p.where = 2*time.Hour, string(must(json.Marshal(u)))
		p.step(restart.Restored{Targets: []*restart.Target{u}})
		for _, w := range slices.Clone(u.Workers) {
			p.step(restart.Exited{Key: "a", Worker: w.ID})
		}
		for _, line := range []string{"supervisor a down", "wait 10m", "ready a 7 run=2", "resume all", "wait 10m", "size a 7 150", "wait 15m"} {
			p.play(strings.Fields(line))
		}
		if !slices.Contains(p.heard, "+15m a quiet 7") {
			t.Fatalf("after %s the next worker is not restarted: %q", p.where, p.heard)
		}
	}
	if passed < 1000 {
		t.Errorf("only %d records pass Check, which proves little", passed)
	}
}

// garble gives one stored field an odd value.
func garble(rng *rand.Rand, u *restart.Target) {
	l := &u.Limits
	holders := []any{u, u, &u.Standby, &l.Thresholds, &l.Turns, &l.Shutdown, &l.Replacing, &l.Standby}
	if r := u.Restart; r != nil {
		holders = append(holders, r, &r.Trigger, &r.Help, &r.QuietPhase, &r.StopPhase, &r.StartPhase, &r.Interference)
	}
	holder := reflect.ValueOf(holders[rng.IntN(len(holders))]).Elem()
	switch field := holder.Field(rng.IntN(holder.NumField())); {
	case !field.CanSet():
	case field.CanInt():
		field.SetInt([]int64{0, -1, -5, 1, math.MaxInt64 / 2, math.MaxInt64, math.MinInt64}[rng.IntN(7)])
	case field.Kind() == reflect.Bool:
		field.SetBool(!field.Bool())
	case field.Kind() == reflect.String:
		field.SetString([]string{"", "a", "nonsense", "quiet", "stopping", "starting", "standby_done"}[rng.IntN(7)])
	default:
		field.SetZero()
	}
}
