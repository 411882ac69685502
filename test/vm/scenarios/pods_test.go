//go:build guest

package scenarios

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/memkiller/memkiller/internal/discover"
	"github.com/memkiller/memkiller/internal/supervise"
	"github.com/memkiller/memkiller/internal/supervisor/kubernetes"
	"github.com/memkiller/memkiller/internal/supervisor/supervisortest"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// servePods answers lists and watches. The map has the JSON of each pod, and whether it has been deleted.
func servePods(pods *sync.Map) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		query, answer := r.URL.Query(), json.NewEncoder(w)
		if query.Has("sendInitialEvents") {
			http.Error(w, "list first", http.StatusBadRequest)
			return
		}
		var listed []json.RawMessage
		for text, deleted := range pods.Range {
			pod, change := json.RawMessage(text.(string)), "DELETED"
			if !deleted.(bool) {
				listed, change = append(listed, pod), "MODIFIED"
			}
			if query.Has("watch") {
				_ = answer.Encode(map[string]any{"type": change, "object": pod})
			}
		}
		if query.Has("watch") {
			time.Sleep(500 * time.Millisecond) // the client watches again at once
			return
		}
		_ = answer.Encode(map[string]any{"kind": "PodList", "apiVersion": "v1", "items": listed})
	}
}

// A shell loop stands in for kubelet here, and a list of pods for the API server. test/vm/kubernetes has the real ones.
func TestPodsKeepTheContract(t *testing.T) {
	s := rig.New(t)
	var pods sync.Map
	api := httptest.NewServer(servePods(&pods))
	defer api.Close()
	supervisor := kubernetes.New(kubernetes.Config{Node: "node", API: func() (*rest.Config, error) { return &rest.Config{Host: api.URL}, nil }})

	title := func(program string) string { return s.Dir + "/" + program + ".standin" }
	podOf := map[string]string{}
	finder := discover.Finder{Registry: supervise.Registry{Kinds: workload.Kinds{standInKind()}, Supervisors: []supervise.Supervisor{supervisor}}}
	supervisortest.Contract(t, supervisortest.Stage{
		Registry: finder.Registry,
		Start: func(program string) {
			uid, id := fmt.Sprintf("%.16x", rand.Text()), fmt.Sprintf("%.32x", rand.Text()+rand.Text())
			podOf[program] = fmt.Sprintf(`{"kind": "Pod", "apiVersion": "v1", "metadata": {"namespace": "shop", "name": %q, "uid": %q, "resourceVersion": "1"},
				"spec": {"restartPolicy": "Always", "containers": [{"name": "c"}]},
				"status": {"containerStatuses": [{"name": "c", "containerID": "containerd://%s", "state": {"running": {}}}]}}`, program, uid, id)
			pods.Store(podOf[program], false)
			worker := s.WriteFile(program, fmt.Sprintf("#!/bin/bash\necho $$ >%s; exec -a %[1]s sleep infinity\n", title(program)))
			s.NewUnit(program, "ExecStart="+s.WriteFile(program+"-kubelet", fmt.Sprintf(
				"#!/bin/sh\nwhile :; do systemd-run --quiet --scope --collect --slice=kubepods-pod%s --unit=cri-containerd-%s %s; sleep 1; done\n", uid, id, worker))).Systemctl("start")
			s.Cleanup(func() { s.Run("systemctl", "stop", s.UnitName(program), "kubepods-pod"+uid+".slice") })
		},
		PID: func(program string) (pid int) {
			s.WaitFor("a worker of "+program, func() bool {
				text, _ := os.ReadFile(title(program))
				pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
				w, err := finder.Recognise(pid)
				if err == nil {
					_, err = finder.Identify(t.Context(), w)
				}
				return err == nil
			})
			return pid
		},
		Stop: func(program string) { pods.Store(podOf[program], true) },
	})
}
