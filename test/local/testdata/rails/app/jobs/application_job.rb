class ApplicationJob < ActiveJob::Base
  before_perform { Order.where(cents: rand(1000)..).limit(10).to_json }
end
