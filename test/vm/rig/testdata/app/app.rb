# An app that leaks on request. A job's arguments are its steps, and every job records its start
# and its end in the file "records". Works on Sidekiq 6, 7 and 8.
require "json"

module App
  NAME = File.basename(__dir__)
  DIR = File.dirname(__dir__) # The scenario's folder, which all its apps share.
  LEAK = []

  def self.grow(mib)
    LEAK.push("x".b * (mib * (1 << 20)).to_i)
  end

  def self.record(fields)
    line = JSON.generate(fields.merge(app: NAME, pid: Process.pid, host: ENV["HOSTNAME"], at: Time.now.to_f))
    File.write("#{DIR}/records", "#{line}\n", mode: "a")
  end
end

class ScriptedJob
  include Sidekiq::Worker

  def perform(*steps)
    record("start")
    steps.each { |name, *args| send("step_#{name}", *args) }
    record("done")
  end

  private

  def record(stage, fields = {})
    App.record(fields.merge(jid: jid, class: self.class.name, stage: stage))
  end

  def step_grow(mib)
    App.grow(mib)
  end

  def step_once(name, *args)
    return if File.exist?("#{App::DIR}/once-#{jid}")

    File.write("#{App::DIR}/once-#{jid}", "")
    send("step_#{name}", *args)
  end

  def step_free
    App::LEAK.each(&:clear).clear
  end

  def step_sleep(seconds)
    sleep seconds
  end

  def step_block
    record("blocked")
    sleep 0.25 until File.exist?("#{App::DIR}/release-#{jid}")
  end

  def step_write_file(mib)
    chunk = "x".b * (1 << 20)
    File.open("#{App::DIR}/file-#{jid}", "wb") { |file| mib.times { file.write(chunk) } }
  end

  def step_spawn(*argv)
    child = Process.spawn(*argv)
    Process.detach(child)
    record("spawned", child: child)
  end

  def step_hang_at_exit
    at_exit do
      %w[TERM INT].each { |signal| trap(signal, "IGNORE") }
      sleep
    end
  end

  def step_fail
    record("fail")
    raise "failed on request"
  end

  def step_ruby(code)
    instance_eval(code)
  end
end

# Any class whose name ends in "Job" exists, so that a scenario can name its jobs.
def Object.const_missing(name)
  name.end_with?("Job") ? const_set(name, Class.new(ScriptedJob)) : super
end

Sidekiq.configure_server do |config|
  config.on(:quiet) { App.record(stage: "quiet") }
  config.on(:shutdown) { App.record(stage: "shutdown") }
  config.on(:startup) { App.record(stage: "boot") }
end

$stdout.sync = true
load "#{__dir__}/initializer.rb" if File.exist?("#{__dir__}/initializer.rb")
GC.enable
