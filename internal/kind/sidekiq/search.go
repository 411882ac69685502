package sidekiq

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/memkiller/memkiller/internal/process"
)

// This file finds jobs in a worker's memory. Sidekiq keeps the JSON of each job for as long as that runs.

const (
	// maxPayload is the size of the largest job that is saved from memory.
	maxPayload = 16 << 20
	// Memory also holds finished jobs, which cannot be told from running ones before the log has been read.
	// So much is kept of those that are known to run, and of all others.
	wantedBudget = 64 << 20
	otherBudget  = 16 << 20
	// Memory is read in pieces that fit a CPU's cache, by a few goroutines, since a suspended worker waits for it.
	pieceSize    = 256 << 10
	maxSearchers = 4
	// firstReach is how far from its jid a job's start and end are looked for at first.
	firstReach = 4 << 10
)

var (
	jidKey = []byte(`"jid":`)

	errNoJob = errors.New("not a job")
)

// search is one pass over a worker's memory.
type search struct {
	memory io.ReaderAt
	// wanted holds the jids that are known to run.
	wanted map[string]bool

	mu                      sync.Mutex
	found                   payloads
	wantedBytes, otherBytes int
}

// findPayloads returns what it has found by the time that ctx ends or the worker dies.
func findPayloads(ctx context.Context, memory io.ReaderAt, spans []process.Span, wanted map[string]bool) payloads {
	s := &search{memory: memory, wanted: wanted, found: payloads{}}
	type piece struct {
		start int64
		span  process.Span
	}
	pieces := make(chan piece, maxSearchers)
	var searchers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxSearchers) {
		searchers.Go(func() {
			buffer := make([]byte, pieceSize+len(jidKey)-1)
			for p := range pieces {
				s.searchPiece(ctx, s.read(buffer, p.start, p.span.End), p.start, p.span)
			}
		})
	}
	for _, span := range spans {
		for start := span.Start; start < span.End && ctx.Err() == nil; start += pieceSize {
			pieces <- piece{start, span}
		}
	}
	close(pieces)
	searchers.Wait()
	return s.found
}

func (s *search) read(buffer []byte, start, end int64) []byte {
	n, _ := s.memory.ReadAt(buffer[:min(int64(len(buffer)), end-start)], start) // what has been unmapped meanwhile holds no job
	return buffer[:n]
}

func (s *search) searchPiece(ctx context.Context, piece []byte, start int64, span process.Span) {
	// Most of a large heap is text or JSON, in which a quote is common and a j is rare.
	for at := 0; ctx.Err() == nil; at++ {
		i := bytes.Index(piece[at:], jidKey[1:])
		if i < 0 {
			return
		}
		at += i
		if at > 0 && piece[at-1] == '"' {
			s.takeJobAround(start+int64(at-1), span)
		}
	}
}

// takeJobAround reads ever more memory around a key "jid", until it has the whole object.
func (s *search) takeJobAround(key int64, span process.Span) {
	for reach := int64(firstReach); reach <= maxPayload; reach *= 4 {
		from, to := max(key-reach, span.Start), min(key+reach, span.End)
		text := s.read(make([]byte, to-from), from, to)
		if int64(len(text)) <= key-from {
			return
		}
		start, err := objectStart(text[:key-from])
		var p payload
		if err == nil {
			p, err = parsePayload(text[start:])
		}
		if err == nil {
			p.fetched = followsFetchHeader(text[:start])
			s.keep(p)
		}
		if !errors.Is(err, io.ErrUnexpectedEOF) || from == span.Start && to == span.End {
			return
		}
	}
}

func (s *search) keep(p payload) {
	s.mu.Lock()
	defer s.mu.Unlock()
	spent, budget := &s.otherBytes, otherBudget
	if s.wanted[p.JID] {
		spent, budget = &s.wantedBytes, wantedBudget
	}
	if *spent+len(p.text) <= budget && s.found.add(p) {
		*spent += len(p.text)
	}
}

// objectStart walks back through JSON that ends before a key, to the brace that opens the key's object.
func objectStart(text []byte) (int, error) {
	depth, inString := 0, false
	for i := len(text) - 1; i >= 0; i-- {
		switch c := text[i]; {
		case c < ' ' && (inString || c != '\n' && c != '\r' && c != '\t'):
			return 0, errNoJob
		case c == '"':
			backslashes := i - len(bytes.TrimRight(text[:i], `\`))
			inString = inString != (backslashes%2 == 0)
		case inString:
		case c == '}', c == ']':
			depth++
		case depth > 0 && (c == '{' || c == '['):
			depth--
		case c == '{':
			return i, nil
		case c == '[':
			return 0, errNoJob
		}
	}
	return 0, io.ErrUnexpectedEOF
}
