package kubernetes

import (
	"context"
	"fmt"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	// An Event waits for an API server that is down, within these bounds. The log has every one in any case.
	maxWaitingEvents = 256
	eventPatience    = time.Hour
	eventRetry       = 5 * time.Second
	maxEventMessage  = 1024
)

type announcement = *core.Event

// Announce implements supervise.Announcer.
func (s *Supervisor) Announce(t *workload.Target, event, message string, isWarning bool) {
	namespace, pod, isNamed := strings.Cut(t.Container.Pod, "/")
	if !isNamed {
		return
	}
	now := meta.Now()
	e := &core.Event{
		ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("%.200s.%x", pod, now.UnixNano())},
		InvolvedObject: core.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: pod, UID: types.UID(t.Container.PodUID),
			FieldPath: "spec.containers{" + containerNameOf(t) + "}",
		},
		Type: core.EventTypeNormal, Message: strings.ToValidUTF8(message[:min(len(message), maxEventMessage)], ""),
		Source: core.EventSource{Component: "memkiller", Host: s.Node}, Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}
	for word := range strings.SplitSeq(strings.Replace(event, "oom", "OOM", 1), "_") {
		e.Reason += strings.ToUpper(word[:1]) + word[1:]
	}
	if isWarning {
		e.Type = core.EventTypeWarning
	}
	select {
	case s.events() <- e:
	default:
	}
}

func (s *Supervisor) sendEvents() chan<- announcement {
	queue := make(chan announcement, maxWaitingEvents)
	go func() {
		for e := range queue {
			for time.Since(e.FirstTimestamp.Time) < eventPatience {
				err := s.call(context.Background(), nil, func(c clients) *rest.Request { return c.core.Post().Namespace(e.Namespace).Resource("events").Body(e) })
				if !mayPass(err) {
					break
				}
				time.Sleep(eventRetry)
			}
		}
	}()
	return queue
}
