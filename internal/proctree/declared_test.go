package proctree

import (
	"strings"
	"testing"

	"github.com/memkiller/memkiller/internal/policy"
	"github.com/memkiller/memkiller/internal/workload"
)

// Each line is a process below the one before it: its role, "fork" or "exec", and its command line.
func TestOnlyTheProcessThatStopsInOrderIsAWorker(t *testing.T) {
	p, err := policy.Parse("", []byte(`kinds: [{name: script, command: "bash /srv/poll.sh*", stop: TERM, timeout: 1m}]`), nil, workload.Kinds{{Name: "first"}})
	if err != nil {
		t.Fatal(err)
	}
	roles := map[workload.Role]string{workload.NoRole: "none", workload.RoleWorker: "worker", workload.RoleCopy: "copy", workload.RoleRespawner: "master"}
	for _, test := range []struct{ kind, lineage string }{
		{"celery", `none exec sh -c celery -A app worker
			worker exec /srv/venv/bin/python3.13 -m celery -A app worker -Q mail
			copy fork /srv/venv/bin/python3.13 -m celery -A app worker -Q mail
			none exec convert a b
			copy exec celery worker`},
		{"celery", "worker exec [celeryd: celery@web1:MainProcess] -active- (worker)\ncopy fork [celeryd: celery@web1:ForkPoolWorker-1]"},
		{"celery", "none exec celery -A worker beat\nnone exec tail -f celery worker.log\nnone exec celery -A app inspect worker"},
		{"gunicorn", `none exec /bin/sh -c gunicorn app:wsgi
			master fork /usr/bin/python3 /usr/bin/gunicorn app:wsgi
			worker fork /usr/bin/python3 /usr/bin/gunicorn app:wsgi
			copy fork /usr/bin/python3 /usr/bin/gunicorn app:wsgi`},
		{"gunicorn", "master exec gunicorn a\nmaster exec gunicorn a\nworker fork gunicorn a"},
		{"gunicorn", "master exec gunicorn: master [app]\nworker fork gunicorn: worker [app]"},
		{"gunicorn", "copy fork gunicorn: worker [app]"},
		{"unicorn", "master exec unicorn_rails master -c a.rb\nworker fork unicorn_rails worker[0] -c a.rb\ncopy fork unicorn_rails worker[0] -c a.rb"},
		{"rq", "none exec rq worker-pool\nworker exec python /app/manage.py rqworker high\ncopy fork python /app/manage.py rqworker high"},
		{"delayed_job", "none fork delayed_job_monitor\nworker fork delayed_job.0"},
		{"delayed_job", "none exec ruby /usr/bin/bundle exec rake jobs:work\nworker exec /app/vendor/bin/rake jobs:work"},
		{"solid_queue", "none exec puma 6.6.0\nmaster fork solid-queue-fork-supervisor(1.3.0): supervising 8\nworker fork solid-queue-worker(1.3.0): waiting for jobs in *"},
		{"solid_queue", "master exec solid-queue-supervisor(1.1.0): supervising 8\nnone fork solid-queue-dispatcher(1.1.0): dispatching every 1 seconds"},
		{"good_job", "none exec good_job cleanup_preserved_jobs\nworker exec /usr/local/bundle/bin/good_job start --max-threads 5"},
		{"resque", "none exec resque-scheduler-4.10.2: Schedules Loaded\nworker exec resque-2.7.0: Forked 12 at 1\ncopy fork resque-2.7.0: Processing mail since 1"},
		{"script", "none exec sh -c bash /srv/poll.sh\nworker exec bash /srv/poll.sh\ncopy fork bash /srv/poll.sh"},
	} {
		tree := Tree{}
		for i, line := range strings.Split(test.lineage, "\n") {
			words := strings.Fields(line)
			process := &workload.Process{Args: words[2:]}
			process.PID, process.Parent, process.Forked = i+1, i, words[1] == "fork"
			tree[process.PID] = process
			if got := classify(process, p.Kinds.Named(test.kind), func(pid int) *workload.Process { return tree[pid] }); roles[got.Role] != words[0] || got.Ready {
				t.Errorf("%s: %q is %+v", test.kind, words, got)
			}
		}
	}
}
