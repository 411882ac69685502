class OrdersExportJob < SpikeJob
  def take(held, kib)
    held << Order.limit(kib).to_a.each(&:attributes) # grows
  end
end
