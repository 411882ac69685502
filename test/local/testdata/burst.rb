# Jobs that take all the memory as fast as they can, and one that only waits.
require "sidekiq"

Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)

{
  "MailJob" => nil,
  "StringsJob" => ->(_) { "x" * (4 << 20) },
  "RowsJob" => ->(id) { { "id" => id, "json" => %({"id":#{id},"job":"export","name":"#{'customer ' * 40}"}) } }
}.each do |name, build|
  Object.const_set(name, Class.new do
    include Sidekiq::Worker

    define_method(:perform) do |_kib, pause|
      sleep pause
      held = []
      loop { held << build.call(held.size) } if build
    end
  end)
end
