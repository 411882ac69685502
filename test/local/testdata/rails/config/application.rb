require "rails"
require "active_job/railtie"
require "active_record/railtie"

module Shop
  class Application < Rails::Application
    config.root = File.dirname(__dir__)
    config.load_defaults Rails::VERSION::STRING.to_f
    config.eager_load = true
    config.cache_classes = true
    config.secret_key_base = "not a secret"
    config.logger = ActiveSupport::Logger.new(File::NULL)
    config.active_job.queue_adapter = :sidekiq
  end
end
