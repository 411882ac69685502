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

	"github.com/memkiller/memkiller/internal/supervisor/kubernetes"
	"github.com/memkiller/memkiller/internal/supervisor/supervisortest"
	"github.com/memkiller/memkiller/internal/workload"
	"github.com/memkiller/memkiller/test/vm/rig"
)

// A shell loop stands in for kubelet here, and a list of pods for the API server. test/vm/kubernetes has the real ones.
func TestPodsKeepTheContract(t *testing.T) {
	s := rig.New(t)
	var pods sync.Map
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("watch") != "" {
			time.Sleep(100 * time.Millisecond)
			http.Error(w, "list again", http.StatusGone)
			return
		}
		var items []json.RawMessage
		for _, pod := range pods.Range {
			items = append(items, json.RawMessage(pod.(string)))
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{"kind": "PodList", "apiVersion": "v1", "items": items})
	}))
	defer api.Close()
	supervisor := kubernetes.New(kubernetes.Config{Node: "node", API: func() (*rest.Config, error) { return &rest.Config{Host: api.URL}, nil }})

	title := func(program string) string { return s.Dir + "/" + program + ".standin" }
	uids := map[string]string{}
	supervisortest.Contract(t, supervisortest.Stage{
		Registry: workload.Registry{Kinds: workload.Kinds{standInKind()}, Supervisors: []workload.Supervisor{supervisor}},
		Start: func(program string) {
			uid, id := fmt.Sprintf("%.16x", rand.Text()), fmt.Sprintf("%.32x", rand.Text()+rand.Text())
			uids[program] = uid
			pods.Store(program, fmt.Sprintf(`{"metadata": {"namespace": "shop", "name": %q, "uid": %q}, "spec": {"restartPolicy": "Always", "containers": [{"name": "c"}]},
				"status": {"containerStatuses": [{"name": "c", "containerID": "containerd://%s", "state": {"running": {}}}]}}`, program, uid, id))
			worker := s.WriteFile(program, fmt.Sprintf("#!/bin/bash\necho $$ >%s; exec -a %[1]s sleep infinity\n", title(program)))
			s.NewUnit(program, "ExecStart="+s.WriteFile(program+"-kubelet", fmt.Sprintf(
				"#!/bin/sh\nwhile :; do systemd-run --quiet --scope --collect --slice=kubepods-pod%s --unit=cri-containerd-%s %s; sleep 1; done\n", uid, id, worker))).Systemctl("start")
			s.Cleanup(func() { s.Run("systemctl", "stop", s.UnitName(program), "kubepods-pod"+uid+".slice") })
		},
		PID: func(program string) (pid int) {
			s.WaitFor("a worker of "+program, func() bool {
				text, _ := os.ReadFile(title(program))
				pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
				_, err := supervisor.Identify(t.Context(), nil, &workload.Target{Container: &workload.Container{PodUID: uids[program]}})
				return strings.HasPrefix(rig.Title(pid), title(program)) && !strings.Contains(fmt.Sprint(err), "no such pod")
			})
			return pid
		},
		Stop: func(program string) { pods.Delete(program) },
	})
}
