# The jobs that grow until they are stopped. Each has one line that ends with "# grows", and other work around it.
class SpikeJob < ApplicationJob
  def perform(kib, pause)
    held = []
    loop do
      Order.where(cents: rand(1000)).pluck(:id)
      take(held, kib)
      sleep pause
    end
  end
end
