require_relative "application"

Rails.application.initialize!

ActiveRecord::Base.connection.create_table(:orders) do |table|
  table.string :customer
  table.integer :cents
end
Order.insert_all(Array.new(1000) { |n| { customer: "customer #{n}", cents: n } })

require_relative "../../app"
