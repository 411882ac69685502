package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memkiller/memkiller/internal/blame"
	"github.com/memkiller/memkiller/internal/workload"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readAll(t *testing.T, stateDir string, filter Filter) (records []Record, skipped Skipped) {
	t.Helper()
	skipped, err := Read(stateDir, filter, func(r Record, _ []byte) error {
		records = append(records, r)
		return nil
	})
	must(t, err)
	return records, skipped
}

func pids(records []Record) (pids []int) {
	for _, r := range records {
		pids = append(pids, r.PID)
	}
	return pids
}

func writeSegment(t *testing.T, stateDir string, number int, content []byte) {
	t.Helper()
	s := storeIn(stateDir, false)
	must(t, os.MkdirAll(s.dir, 0o750))
	must(t, os.WriteFile(s.path(number), content, 0o640))
}

// testdata/v1 is a history as the first release wrote it. Never change it.
func TestVersion1AlwaysOpensAndIsWhatAppendWrites(t *testing.T) {
	records, skipped := readAll(t, "testdata/v1", Filter{})
	if len(records) != 3 || skipped != (Skipped{}) {
		t.Fatalf("read %d records and skipped %+v", len(records), skipped)
	}
	want := Record{
		Time: time.Date(2026, 3, 1, 12, 0, 0, 250e6, time.UTC), CorrelationID: "4f1c2a9be07d3c55", Unit: "jobs.service", User: "deploy",
		Rule: "mailers", Reason: "rss_memory_soft_limit", Measure: "rss", Outcome: "restarted", PID: 4321,
		Size: 812 << 20, Limit: 800 << 20, SizeAfter: 120 << 20, Killed: true,
		WorkerAge: 192 * time.Minute, DrainTime: 4250 * time.Millisecond, TotalTime: 11500 * time.Millisecond,
		RunningJobs: []workload.Job{{JID: "b4a577edbccf1d805744efa9", Class: "ExportJob"}}, JobsOmitted: 2,
		Suspects: []blame.Suspect{{
			WorkerClass: "ThumbnailJob", Finding: blame.FindingLeak, Runs: 40, Lasting: 40 << 20, LastingPerRun: 1 << 20, PeakPerRun: 2 << 20, Confidence: 0.99,
		}},
	}
	if diff := cmp.Diff(want, records[0]); diff != "" {
		t.Error(diff)
	}
	if records[1].RunningJobs != nil || records[2].RunningJobs == nil {
		t.Error("unknown jobs and no jobs are not told apart")
	}

	dir := t.TempDir()
	for _, r := range records {
		r.Time = r.Time.In(time.FixedZone("", 3600))
		must(t, Append(dir, r))
	}
	frozen, err := os.ReadFile(storeIn("testdata/v1", false).path(1))
	must(t, err)
	written, err := os.ReadFile(storeIn(dir, false).path(1))
	must(t, err)
	if diff := cmp.Diff(string(frozen), string(written)); diff != "" {
		t.Error(diff)
	}
}

func TestFilter(t *testing.T) {
	since := time.Date(2026, 3, 2, 8, 30, 0, 0, time.UTC)
	for filter, want := range map[Filter][]int{
		{Unit: "jobs.service"}:               {4321},
		{Since: since}:                       {977, 1502},
		{Since: since.Add(1)}:                {1502},
		{Unit: "jobs.service", Since: since}: nil,
	} {
		if records, _ := readAll(t, "testdata/v1", filter); !slices.Equal(pids(records), want) {
			t.Errorf("%+v: got pids %v, want %v", filter, pids(records), want)
		}
	}
	if records, _ := readAll(t, filepath.Join(t.TempDir(), "absent"), Filter{}); records != nil {
		t.Errorf("a missing history holds %v", records)
	}
}

func TestACrashAtAnyByteLosesOnlyTheRecordBeingWritten(t *testing.T) {
	first, err := encode(Record{PID: 1})
	must(t, err)
	second, err := encode(Record{PID: 2, RunningJobs: []workload.Job{{JID: "j", Class: "Größe"}}})
	must(t, err)
	dir := t.TempDir()
	for cut := 1; cut < len(second)-1; cut++ {
		writeSegment(t, dir, 1, slices.Concat(first, second[:cut]))
		if records, skipped := readAll(t, dir, Filter{}); !slices.Equal(pids(records), []int{1}) || skipped.Damaged != 1 {
			t.Fatalf("cut at %d: read pids %v, skipped %+v", cut, pids(records), skipped)
		}
	}
	// After a power cut a file can also be longer than what reached the disk.
	for _, tail := range [][]byte{second[:40], make([]byte, 200<<10)} {
		writeSegment(t, dir, 1, slices.Concat(first, tail))
		must(t, Append(dir, Record{PID: 3}))
		if records, skipped := readAll(t, dir, Filter{}); !slices.Equal(pids(records), []int{1, 3}) || skipped.Damaged != 1 {
			t.Errorf("after a tail of %d bytes: read pids %v, skipped %+v", len(tail), pids(records), skipped)
		}
	}
}

func TestALaterVersionIsCountedAndNotMisread(t *testing.T) {
	dir := t.TempDir()
	writeSegment(t, dir, 1, []byte(`{"version":2,"pid":"one"}
{"version":1,"pid":2,"added_later":[1]}`+"\r\n\n"+`{"pid":3}`))
	must(t, os.WriteFile(filepath.Join(storeIn(dir, false).dir, "1.jsonl.bak"), []byte("not a segment"), 0o600))
	records, skipped := readAll(t, dir, Filter{})
	if !slices.Equal(pids(records), []int{2}) || skipped != (Skipped{Damaged: 1, Newer: 1}) {
		t.Errorf("read pids %v, skipped %+v", pids(records), skipped)
	}
}

func TestTheOldestGoButAHundredThousandStay(t *testing.T) {
	dir := t.TempDir()
	for number := 1; number <= keptSegments; number++ {
		writeSegment(t, dir, number, bytes.Repeat(fmt.Appendf(nil, "{\"version\":1,\"pid\":%d}\n", number), segmentRecords))
	}
	var appends sync.WaitGroup
	for range 4 {
		appends.Go(func() {
			if err := Append(dir, Record{PID: 99}); err != nil {
				t.Error(err)
			}
		})
	}
	appends.Wait()
	records, _ := readAll(t, dir, Filter{})
	if len(records) != 100_004 || records[0].PID != 2 || records[len(records)-1].PID != 99 {
		t.Errorf("%d records remain, from pid %d to %d", len(records), records[0].PID, records[len(records)-1].PID)
	}
}

func TestALargeRecordLosesJobsAndSaysHowMany(t *testing.T) {
	dir := t.TempDir()
	jobs := slices.Repeat([]workload.Job{{JID: "b4a577edbccf1d805744efa9", Class: "ExportJob"}}, 500)
	must(t, Append(dir, Record{RunningJobs: jobs}))
	must(t, Append(dir, Record{PID: 2, Suspects: []blame.Suspect{{WorkerClass: "Kept"}, {WorkerClass: strings.Repeat("x", maxRecordBytes)}}}))
	if err := Append(dir, Record{Rule: strings.Repeat("x", maxRecordBytes)}); err == nil {
		t.Error("a record that cannot fit was accepted")
	}
	records, _ := readAll(t, dir, Filter{})
	if kept := len(records[0].RunningJobs); kept < 50 || kept == 500 || kept+records[0].JobsOmitted != 500 {
		t.Errorf("kept %d jobs and omitted %d", kept, records[0].JobsOmitted)
	}
	if len(records) != 2 || len(records[1].Suspects) != 1 {
		t.Errorf("got %+v", records[1:])
	}
}

func TestALargeRecordKeepsItsLostJobsAndEveryCount(t *testing.T) {
	dir, job := t.TempDir(), workload.Job{JID: "b4a577edbccf1d805744efa9", Class: "ExportJob"}
	jobs := append(slices.Repeat([]workload.JobFate{{Job: job, Fate: workload.Finished}}, 500), workload.JobFate{Job: job, Fate: workload.Lost})
	must(t, Append(dir, Record{Jobs: jobs, RunningJobs: slices.Repeat([]workload.Job{job}, 501)}))
	records, _ := readAll(t, dir, Filter{})
	if r := records[0]; len(r.Jobs) > 100 || len(workload.WithFate(r.Jobs, workload.Lost)) != 1 || r.Count(workload.Finished) != 500 {
		t.Errorf("kept %d jobs and omitted %v", len(r.Jobs), r.FatesOmitted)
	}
}

// Commit 6475825 wrote this file in a guest.
func TestTheFirstReleasesHistoryOpensWhole(t *testing.T) {
	var records int
	skipped, err := Read("testdata/released", Filter{}, func(r Record, stored []byte) error {
		records++
		if again, err := json.Marshal(r); err != nil || !bytes.Equal(again, bytes.TrimSpace(stored)) {
			t.Errorf("read %s as %s, %v", stored, again, err)
		}
		return nil
	})
	if records == 0 || skipped != (Skipped{}) || err != nil {
		t.Errorf("read %d records and skipped %+v: %v", records, skipped, err)
	}
}
