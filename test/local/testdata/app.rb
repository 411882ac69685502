# A dozen job classes with known habits. Each job gets its sizes and its pause
# as arguments, so the seed that fills the queue decides everything.
require "fiddle"
require "json"
require "sidekiq"

Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)

KEPT = []
KIB = 1024

# With SAME_BYTES every buffer of every class holds the same byte, so reusing
# another class's freed memory changes nothing in it.
def buffer(kib)
  ENV["SAME_BYTES"] ? "x" * (kib * KIB) : Random.bytes(KIB) * kib
end

# Objects that fit in a slot of Ruby's heap and never call malloc.
Visit = Struct.new(:id, :path, :at)
def small_objects(kib)
  Array.new(kib * KIB / 88) { Visit.new(rand(1 << 40), "/p/#{rand(1 << 40)}", rand) }
end

def records(count)
  JSON.parse(JSON.generate(Array.new(count) { |i| { id: i, name: "customer #{rand(1 << 60)} of the shop", tags: [rand, rand] } }))
end

Job = defined?(ApplicationJob) ? ApplicationJob : Class.new { include Sidekiq::Worker }

# Rare and quick. With LEAK=none it does the same work and keeps nothing.
class WebhookJob < Job
  def perform(kib, pause)
    records(20)
    case ENV.fetch("LEAK")
    when "strings" then KEPT << buffer(kib)
    when "objects" then KEPT << small_objects(kib)
    when "malloc" then kib.fdiv(16).ceil.times { Fiddle::Pointer.new(Fiddle.malloc(16 * KIB))[0, 16 * KIB] = buffer(16) }
    when "none" then [buffer(kib / 2), small_objects(kib / 2)]
    end
    sleep pause
  end
end

# Churns far more than the leak, in all three allocators, and keeps nothing.
class ReportJob < Job
  def perform(kib, pause)
    held = [small_objects(kib / 16), buffer(kib / 2), Array.new(kib / 32) { buffer(14) }]
    sleep pause
    held.size
  end
end

# Slow and harmless, so it is nearly always among the running jobs.
class SyncJob < Job
  def perform(_kib, pause)
    5.times do
      records(20)
      sleep pause / 5
    end
  end
end

# Fills a cache once.
class GeoLookupJob < Job
  LOCK = Mutex.new

  def perform(kib, pause)
    LOCK.synchronize { $places ||= [small_objects(kib / 8), Array.new(kib / 64) { buffer(56) }] }
    sleep pause
  end
end

# Takes a great deal and gives it back.
class ExportJob < Job
  def perform(kib, pause)
    archive = buffer(kib)
    sleep pause
    archive.clear
  end
end

%w[MailJob PushJob IndexJob AuditJob InvoiceJob AvatarJob CleanupJob].each do |name|
  Object.const_set(name, Class.new(Job) do
    def perform(kib, pause)
      held = [records(kib / 4), buffer(kib)]
      sleep pause
      held.size
    end
  end)
end
