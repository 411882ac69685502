# Answers with the worker's pid. /grow/N leaks N MiB first, and /sleep/N takes N seconds.
LEAK = []

run(lambda do |request|
  LEAK << "x".b * (request["PATH_INFO"][%r{^/grow/(\d+)}, 1].to_i << 20)
  sleep 0.05 + request["PATH_INFO"][%r{/sleep/(\d+)}, 1].to_i
  [200, {}, [Process.pid.to_s]]
end)
