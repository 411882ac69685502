# encoding: utf-8
# Parks threads in known places, and prints Ruby's own backtrace of each. Every method's name starts with
# job_, since that is how a backtrace tells them from C methods.
if ENV["FORK"] && (child = fork)
  Process.wait(child)
  exit
end

def job_sleep(wait)
  text = "x" * 10
  sleep if wait
  text
end

def job_read(wait)
  reader, writer = IO.pipe
  writer.write("x") unless wait
  reader.read(1)
  [reader, writer].each(&:close)
end

def job_blocks(wait)
  [1].each do
    1.times do
      job_sleep(wait)
    end
  end
end

def job_rescue(wait)
  raise "on purpose"
rescue RuntimeError
  job_sleep(wait)
  nil
end

def job_fiber(wait)
  Fiber.new { job_sleep(wait) }.resume
end

def job_deep(wait, depth = 2000)
  return job_sleep(wait) if depth.zero?

  job_deep(wait, depth - 1)
end

# Calls itself once from each of its lines, so that one stack covers its whole table of lines.
def define_long(name, lines, path)
  calls = (1..lines).map { |n| "return #{name}(wait, #{n + 1}) if step == #{n}" }
  source = ["def #{name}(wait, step = 1)", *calls, "job_sleep(wait)", "end"].join("\n")
  RubyVM::InstructionSequence.compile(source, path, path, 1).eval
end

define_long("job_medium", 12, "a.rb")
define_long("job_long", 300, "/srv/#{"long/" * 150}job.rb")
define_long("job_größe", 2, "/srv/アプリ/größe.rb")

def job_report(thread)
  puts ["thread", thread.native_thread_id, thread.name].join("\t")
  previous = nil
  thread.backtrace_locations.each do |place|
    # Before 3.4 a rescue clause is listed in addition to its method.
    if place.label.include?("job_") || place.label.end_with?("<main>")
      label = place.label.sub("Object#", "").sub("rescue in ", "")
      puts ["frame", place.path, place.lineno, label].join("\t") unless previous&.start_with?("rescue in ")
    end
    previous = place.label
  end
end

jobs = %w[job_sleep job_read job_blocks job_rescue job_fiber job_deep job_medium job_long job_größe]
threads = jobs.map do |job|
  3.times { send(job, false) }
  Thread.new { send(job, true) }.tap { |thread| thread.name = job }
end
Thread.pass until threads.all?(&:stop?)

Thread.new do
  Thread.pass until Thread.main.stop?
  puts ["pid", Process.pid].join("\t")
  [Thread.main, *threads].each { |thread| job_report(thread) }
  $stdout.puts "ready"
  $stdout.flush
end
sleep
