package redisconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// answering returns a client of a server that refuses the greeting, and gives every other command one answer.
func answering(t *testing.T, answer string) *Client {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		command := make([]byte, 4096)
		for reply := "-ERR unknown command 'hello', with args 'hunter2'\r\n"; err == nil; reply = answer {
			if _, err = conn.Read(command); err == nil {
				_, err = io.WriteString(conn, reply)
			}
		}
	}()
	target, _ := ParseURL("unix://" + socket)
	client := target.Open()
	t.Cleanup(client.Close)
	return client
}

func TestBadAnswersAreRefusedAndNotQuoted(t *testing.T) {
	for answer, want := range map[string]string{
		"$99999999999\r\n":               "over the limit",
		"*99999999999\r\n":               "over the limit",
		"*2\r\n$1\r\na\r\n*10000\r\n":    "over the limit",
		"+" + strings.Repeat("x", 2<<20): "over the limit",
		"%99999999999\r\n":               "not what Redis would send",
		"HTTP/1.1 400 hunter2\r\n":       "not what Redis would send",
		"+hunter2\r\n":                   "not what Redis would send",
		"-ERR hunter2\r\n":               "refused the command",
		"-WRONGPASS hunter2\r\n":         "password is missing or wrong",
	} {
		_, err := answering(t, answer).Fields(t.Context(), "key")
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%.30q: %v", answer, err)
		}
	}
}

func TestASilentServerEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := answering(t, "$5\r\ncut").Field(ctx, "key", "field")
	if !strings.Contains(fmt.Sprint(err), "no answer in time") {
		t.Errorf("got %v", err)
	}
}

func TestAServerThatNeverGreetsTimesOut(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	target, _ := ParseURL("redis://" + listener.Addr().String())
	client := target.Open()
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := client.Fields(ctx, "key"); !strings.Contains(fmt.Sprint(err), "no answer in time") {
		t.Errorf("got %v", err)
	}
}

func TestPayloadsAreNeverTakenForHeaders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOf(rapid.SampledFrom([]string{"", "\r\n", "\n$99999999999\r\n", "\xff"})).Draw(t, "values")
		answer := fmt.Sprintf("*%d\r\n$-1\r\n", len(values)+1)
		for _, value := range values {
			answer += fmt.Sprintf("$%d\r\n%s\r\n", len(value), value)
		}
		conn := boundedConn{largest: new(MaxValue)}
		for chunk := range slices.Chunk([]byte(answer), rapid.IntRange(1, 30).Draw(t, "chunk")) {
			if err := conn.check(chunk); err != nil {
				t.Fatal(err)
			}
		}
		if err := conn.check([]byte("$99999999999\r\n")); !errors.Is(err, ErrTooLarge) {
			t.Fatalf("the next header gave %v", err)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte("*2\r\n$1\r\na\r\n:1\r\n-ERR x\r\n"))
	f.Fuzz(func(t *testing.T, answer []byte) {
		conn := boundedConn{largest: new(MaxValue)}
		if conn.check(answer) == nil && (conn.payload > MaxValue+2 || conn.elements > maxElements || len(conn.header) > 32) {
			t.Errorf("let through %+v", conn)
		}
	})
}
