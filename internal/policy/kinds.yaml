# The built-in kinds, in the form of the policy's key "kinds". None has a quiet signal: TSTP would suspend them.
kinds:
  # TERM to a pool's child aborts its task, and so does QUIT. The last pattern is the title under setproctitle.
  - name: celery
    title: Celery
    work: tasks
    command: ["celery worker", "celery worker *", "celery * worker", "celery * worker *", "[celeryd: *"]
    except: ["* beat", "* beat *", "* flower", "* flower *", "* multi *", "* inspect *", "* control *", "* events", "* events *"]
    stop: TERM
    timeout: none

  # QUIT aborts a request.
  - name: gunicorn
    title: Gunicorn
    work: requests
    command: ["gunicorn", "gunicorn *", "gunicorn: worker *"]
    parent: ["gunicorn", "gunicorn *", "gunicorn: master *"]
    stop: TERM
    timeout: 30s

  # TERM aborts a request.
  - name: unicorn
    title: Unicorn
    work: requests
    command: ["unicorn worker[*", "unicorn_rails worker[*"]
    parent: ["unicorn master*", "unicorn_rails master*"]
    stop: QUIT
    timeout: 60s

  - name: delayed_job
    title: Delayed Job
    command: ["delayed_job", "delayed_job.*", "rake jobs:work", "rake jobs:work *", "rails jobs:work", "rails jobs:work *"]
    stop: TERM
    timeout: 4h

  # A second TERM aborts the job.
  - name: rq
    title: RQ
    command: ["rq worker", "rq worker *", "rqworker", "rqworker *", "manage.py rqworker", "manage.py rqworker *", "rq:worker:*"]
    stop: TERM
    timeout: none

  # The exit of its supervisor would stop a Puma that runs it.
  - name: solid_queue
    title: Solid Queue
    command: "solid-queue-worker(*"
    parent: ["solid-queue-supervisor(*", "solid-queue-fork-supervisor(*"]
    stop: TERM
    timeout: 5s

  - name: good_job
    title: GoodJob
    command: ["good_job", "good_job start", "good_job start *", "good_job --*"]
    stop: TERM
    timeout: none

  # TERM aborts the job.
  - name: resque
    title: Resque
    command: "resque-*: *"
    except: ["resque-scheduler*", "resque-pool*"]
    stop: QUIT
    timeout: none
