package rubystack

import "testing"

func TestAppFrame(t *testing.T) {
	var foreign []Frame
	for _, path := range []string{
		"", "<internal:kernel>", "(eval)", "(eval at /app/lib/macros.rb:3)",
		"/usr/local/bundle/gems/activerecord-8.0.1/lib/active_record/result.rb",
		"/usr/local/bundle/bundler/gems/rails-abcdef012345/activerecord/lib/active_record.rb",
		"/var/lib/gems/3.1.0/gems/sidekiq-7.3.9/lib/sidekiq/processor.rb",
		"/srv/shared/bundle/ruby/3.3.0/bin/puma", "vendor/bundle/anything.rb",
		"/usr/lib/ruby/3.1.0/csv.rb", "/usr/lib/x86_64-linux-gnu/ruby/3.1.0/monitor.rb",
		"/usr/lib/ruby/vendor_ruby/rubygems.rb", "/usr/share/ruby/csv.rb",
		"/home/deploy/.rbenv/versions/3.4.1/lib/ruby/3.4.0/bundler/cli.rb",
		"/usr/local/bundle/bin/sidekiq", "/usr/bin/bundle3.1",
	} {
		foreign = append(foreign, Frame{Path: path})
	}
	if got, ok := AppFrame(foreign); ok {
		t.Errorf("got %v", got)
	}
	for _, path := range []string{
		"app/jobs/export_job.rb", "/usr/src/app/lib/export.rb", "/home/ruby/shop/app/models/gems/cut.rb",
		"gems/billing/lib/invoice.rb",
	} {
		if got, ok := AppFrame(append(foreign, Frame{Path: path}, Frame{Path: "outer.rb"})); !ok || got.Path != path {
			t.Errorf("got %v, want %s", got, path)
		}
	}
}

func TestRelative(t *testing.T) {
	for _, test := range []struct{ path, dir, want string }{
		{"/app/app/jobs/a.rb", "/app", "app/jobs/a.rb"},
		{"/app/a.rb", "/app/", "a.rb"},
		{"/application/a.rb", "/app", "/application/a.rb"},
		{"/app/a.rb", "/", "/app/a.rb"},
		{"/app/a.rb", "", "/app/a.rb"},
	} {
		frames := []Frame{{Path: test.path}}
		if got := Relative(frames, test.dir)[0].Path; got != test.want || frames[0].Path != test.path {
			t.Errorf("%+v: got %s, and the original is %s", test, got, frames[0].Path)
		}
	}
}

func TestFrameString(t *testing.T) {
	for want, frame := range map[string]Frame{"a.rb:3 in run": {"a.rb", 3, "run"}, "a.rb in run": {"a.rb", 0, "run"}} {
		if got := frame.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
