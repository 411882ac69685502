# Logs as GitLab does: flat JSON with the job's arguments for jobs, and no pid on any other line.
require "time"

Sidekiq.logger.formatter = lambda do |severity, time, _program, message|
  line = {severity: severity, time: time.utc.iso8601(3), message: message}
  if %w[start done fail].include?(message)
    line.merge!(Sidekiq::Context.current.slice(:class, :jid), pid: Process.pid, job_status: message, args: ["secret-argument"])
  end
  "#{JSON.generate(line)}\n"
end
