require "sidekiq"

Sidekiq.logger.formatter = Sidekiq::Logger::Formatters::JSON.new if ENV["JSON_LOG"]

# Runs for as long as a file exists.
class HoldJob
  include Sidekiq::Worker

  def perform(file, _secret)
    sleep 0.01 while File.exist?(file)
  end
end
