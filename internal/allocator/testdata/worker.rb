# A worker with ten threads, like Sidekiq at a concurrency of 10. It runs the workload that its argument names,
# prints "done", and then runs only small jobs until its input is closed.
require "json"

THREADS = 10
KEPT = []

def rows(count, random)
  Array.new(count) { |id| {"id" => id, "tags" => %w[a b c], "body" => "x" * random.rand(2_000..14_000)} }
end

def small_job(random)
  JSON.parse(JSON.generate(rows(3, random)))
  sleep 0.005
end

# An export builds a large report and drops it. A little of it stays in a cache, as in any application.
def export(random)
  report = rows(2_000, random).map { |row| "#{row["id"]},#{row["tags"].to_json},#{row["body"]}\n" }
  sleep 0.005
  KEPT << report.last
end

# A leak keeps all that it builds.
def leak(random)
  KEPT.concat(rows(1_400, random))
  sleep 0.005
end

# The workload says what about one job in twenty does.
large_job = method({"exports" => :export, "leak" => :leak}.fetch(ARGV[0]))
queue = Queue.new
threads = Array.new(THREADS) do |seed|
  Thread.new(Random.new(seed)) do |random|
    while (job = queue.pop)
      job.call(random)
    end
  end
end
# A long title wipes the environment that /proc shows, as Sidekiq's does.
Process.setproctitle("sidekiq 7.3.0 app [0 of #{THREADS} busy]".ljust(4096))

order = Random.new(1)
30.times do
  [large_job, *[method(:small_job)] * order.rand(15..25)].each { |job| queue << job }
  sleep 0.01 until queue.empty? && queue.num_waiting == THREADS
end
puts "done"
$stdout.flush
queue << method(:small_job) until IO.select([$stdin], nil, nil, 0.02)
queue.close
threads.each(&:join)
