# The demo's app. Each of its jobs leaks a little, and records that it has finished.
Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)

class ThumbnailJob
  include Sidekiq::Worker
  CACHE = []

  def perform(number)
    CACHE << ("x" * (3 << 20))
    sleep 0.5
    File.write("finished", "#{number}\n", mode: "a")
  end
end

Sidekiq.configure_server do |config|
  config.on(:startup) do
    unless File.exist?("finished")
      File.write("finished", "")
      Integer(ENV.fetch("JOBS")).times { |number| ThumbnailJob.perform_async(number) }
    end
  end
end
