# Runs the method that ARGV names for ever. A frame is true if its line names the method that it calls.
# The innermost one is true if its line is not marked as passed.

def job_allocate(rounds)
  rounds.times do
    size = 4_000_000
    text = "x" * size
    text.clear
  end
end

# No C method is called here, so the Ruby frame is the innermost.
def job_append(rounds)
  chunk = "x" * 1_000_000 # passed
  while (rounds -= 1) > 0
    text = chunk + chunk
    text << chunk
  end
end

# A JIT has no reason to write pc in this loop.
def job_count(rounds)
  Object.new.to_s # passed
  rounds -= 1 while rounds > 0
end

def job_left
  job_left_leaf
  [1, 2].map { |n| n.to_s }
end

def job_right
  Object.new
  job_right_leaf
end

def job_left_leaf
  "left" * 3
end

def job_right_leaf
  Array.new(8)
end

def job_calls(rounds)
  while (rounds -= 1) > 0
    job_left
    rounds.to_s
    job_right
    job_left_leaf
  end
end

50.times { send(ARGV[0], 3) }
Thread.new do
  puts ["thread", Thread.current.native_thread_id, ARGV[0]].join("\t"), "ready"
  $stdout.flush
  send(ARGV[0], 1 << 60)
end.join
